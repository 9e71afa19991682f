# shellcheck shell=bash
# A real etcd for test scripts; see etcd.h. It goes when the script does, however that ends.

# etcd_start: before the first check, since without etcd it skips the whole script. Exports
# MUSTER_ETCD_ENDPOINTS and ETCDCTL_*. $etcd_proxy_url leads to it through a proxy.
etcd_start() {
    if ! type etcd etcdctl >/dev/null 2>&1; then
        echo "1..0 # SKIP needs etcd and etcdctl (on Debian: etcd-server etcd-client)"
        exit 0
    fi
    coproc etcd_keeper { exec "${builddir:?}/tests/support/etcd_keeper.t"; }
    # Copies, since bash closes a coprocess's own descriptors in subshells.
    exec {etcd_answers}<&"${etcd_keeper[0]}" {etcd_orders}>&"${etcd_keeper[1]}"
    disown # or a plain `wait` would wait for it
    etcd_hear || exit 1
}

etcd_hear() {
    local answer
    read -r answer <&"$etcd_answers" && eval "$answer"
}

# etcd_proxy open|cut|silent|deaf
etcd_proxy() {
    echo "$1" >&"$etcd_orders" && etcd_hear
}

etcd_count() { etcdctl get --prefix --keys-only "$1" | grep -c .; }

# etcd_await_count PREFIX COUNT: fails after 30 s.
etcd_await_count() {
    local end=$((SECONDS + 30))
    until [ "$(etcd_count "$1")" = "$2" ]; do
        [ "$SECONDS" -lt "$end" ] || return 1
        sleep 0.02
    done
}
