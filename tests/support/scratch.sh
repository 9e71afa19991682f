# shellcheck shell=bash
# For scripts that start processes in the background. They run in a folder of their own, which goes
# when they do, with those processes.
scratch=$(mktemp -d)
cd "$scratch" || exit
trap 'stop_all; rm -rf "$scratch"' EXIT
PATH=${builddir:?}/bin:$PATH
declare -A pids

# start NAME COMMAND...: its stdout and stderr go to NAME.log.
start() {
    "${@:2}" >"$1.log" 2>&1 &
    pids[$1]=$!
}

# ends NAME STATUS [PATTERN]: waits for it. A line of its log must match the extended pattern.
ends() {
    local status=0
    wait "${pids[$1]}" || status=$?
    unset "pids[$1]"
    sed "s/^/$1: /" "$1.log"
    echo "$1: exit status $status"
    ((status == $2)) && { (($# < 3)) || grep -qE -- "$3" "$1.log"; }
}

crash() {
    kill -KILL "${pids[$1]}" && ends "$1" 137
}

stop_all() {
    local name
    for name in "${!pids[@]}"; do crash "$name"; done >&2
}

# eventually COMMAND...: fails after 30 s.
eventually() {
    local end=$((SECONDS + 30))
    until "$@"; do
        ((SECONDS < end)) || { echo "waited in vain for: $*" && return 1; }
        sleep 0.02
    done
}

says() {
    eventually grep -qE -- "$2" "$1.log"
}

# play FUNCTION: a test, named for the function, from a clean start.
play() {
    check "${1//_/ }" "$1"
    stop_all
    rm -rf "${scratch:?}"/*
}
