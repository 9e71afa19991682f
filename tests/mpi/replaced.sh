#!/usr/bin/env bash
# An MPI job outlives another that it deals with. No fault-tolerance option of MPI is set.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/scratch.sh
. "$srcdir/tests/support/scratch.sh"
# shellcheck source=tests/support/etcd.sh
. "$srcdir/tests/support/etcd.sh"

# job ROLE [LAUNCH]. Two of Open MPI's launchers that start at once race to make their folder.
job() {
    TMPDIR=$(mktemp -d -p "$scratch") MUSTER_LEASE=2s \
        start "$1" "$MPIRUN" -n 2 "$builddir/tests/mpi/replaced.t" "$@"
}

a_job_exchanges_blocks_with_each_replacement_of_another() {
    job steady &&
        job brief 1 && ends brief 137 && says steady '^launch 1: peer-lost' &&
        job brief 2 && ends brief 137 && says steady '^launch 2: peer-lost' &&
        job brief 3 && ends brief 0 && ends steady 0 '^launch 3: ok'
}

etcd_start 1
play a_job_exchanges_blocks_with_each_replacement_of_another
finish
