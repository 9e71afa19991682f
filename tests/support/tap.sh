# shellcheck shell=bash
# TAP for test scripts: call `check` for each case, and `finish` at the end.
tap_count=0

# check DESCRIPTION COMMAND...: passes if the command does. Its output goes to the log.
check() {
    local description=$1
    shift
    tap_count=$((tap_count + 1))
    if "$@" >&2; then
        echo "ok $tap_count - $description"
    else
        echo "not ok $tap_count - $description"
    fi
}

has_mpi() {
    [[ ${MPIRUN:-} ]]
}

finish() {
    echo "1..$tap_count"
}
