#!/usr/bin/env bash
# Two separate mpirun jobs find each other through etcd, and hand blocks over.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/prints.sh
. "$srcdir/tests/support/prints.sh"
# shellcheck source=tests/support/etcd.sh
. "$srcdir/tests/support/etcd.sh"

# handover ROLE RANKS. Two of Open MPI's launchers that start at once race to make their folder.
handover() {
    local folder status=0
    folder=$(mktemp -d)
    TMPDIR=$folder "$MPIRUN" -n "$2" "${builddir:?}/bin/handover" "$1" || status=$?
    rm -rf "$folder"
    return "$status"
}

# hands_over PREFILL-RANKS DECODE-RANKS
hands_over() {
    local prefill decoded=0
    prints 0 '^prefill: the prompt was taken' handover prefill "$1" &
    prefill=$!
    prints 0 '^decode: 32 blocks arrived, and every byte is right' handover decode "$2" || decoded=1
    wait "$prefill" && return "$decoded"
}

without_etcd() {
    MUSTER_ETCD_ENDPOINTS='' prints 1 'no-etcd: .*MUSTER_ETCD_ENDPOINTS' handover decode 1
}

etcd_start 1
check "from TP 2 to TP 1" hands_over 2 1
check "from TP 1 to TP 3, under the same names" hands_over 1 3
check "without etcd, it says what to set" without_etcd
finish
