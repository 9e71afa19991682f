#!/usr/bin/env bash
# muster-bench runs and reports. Nothing here looks at how fast it is.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/prints.sh
. "$srcdir/tests/support/prints.sh"
# shellcheck source=tests/support/etcd.sh
. "$srcdir/tests/support/etcd.sh"
bench=${builddir:?}/bin/muster-bench
standin=$builddir/tests/.libs/standin-13.0.so # unless it was built --without-cuda

reports_each_row_as_json() {
    local name
    prints 0 '^{$' "$MPIRUN" -n 2 "$bench" --quick --json || return
    for name in 'copy limit' socket 'per-page get' 'per-page get, TCP' muster_copy \
        {onboard,offload}', '{mapped,ring,packed} MPI_Iallreduce '4k tokens, 32 layers' streamed \
        'plain put' 'plain puts' barrier killed 'fallen silent' 'host to disk' 'disk to host' muster_{put,get,has}; do
        grep -q "\"name\":.\"$name\"" <<<"$printed" || { echo "no row: $name" && return 1; }
    done
    ! grep -E '"(median|mean)":.(null|-)' <<<"$printed"
}

runs_only_the_suites_named() {
    prints 0 'one, waited for .* x MPI_Iallreduce' "$MPIRUN" -n 2 "$bench" Latency --quick &&
        ! grep '^transfer' <<<"$printed"
}

says_what_a_suite_lacks() {
    MUSTER_ETCD_ENDPOINTS='' prints 1 'barrier needs etcd' "$MPIRUN" -n 2 "$bench" barrier
}

measures_a_gpu_without_mpirun() {
    MUSTER_CUDA_LIBRARY=$standin prints 0 'GPU to GPU .* x contiguous' "$bench" gpu --quick
}

etcd_start 1
check "a suite that needs etcd says so" says_what_a_suite_lacks
check "every suite runs, and reports as JSON" reports_each_row_as_json
check "a named suite runs alone, and reports as a table" runs_only_the_suites_named
check "a folder that cannot be used is named" prints 1 'in /no/such: .*--dir' "$bench" disk --dir=/no/such
[[ ! -f $standin ]] || check "the GPU suite runs without mpirun" measures_a_gpu_without_mpirun
check "--help needs no mpirun, and lists the suites" prints 0 '^  reshard ' "$bench" --help
check "an unknown suite is wrong usage" prints 2 'no suite "tcp"' "$bench" tcp
check "an unknown option is wrong usage" prints 2 'no option "--fast"' "$bench" --fast
check "one rank is wrong usage" prints 2 'needs 2 ranks, and has 1' "$MPIRUN" -n 1 "$bench"
finish
