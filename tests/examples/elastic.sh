#!/usr/bin/env bash
# The examples whose members come and go.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/scratch.sh
. "$srcdir/tests/support/scratch.sh"
# shellcheck source=tests/support/etcd.sh
. "$srcdir/tests/support/etcd.sh"

has_members() {
    muster roster show "$1" | grep ", $2 present"
}

# trains ID FAULT FAULT FAULT: ranks 0 to 2, and a spare for each that dies. Leaves ID.results.
trains() {
    local id=$1 faults=("${@:2}") rank death
    for rank in 0 1 2; do
        start "$id-$rank" elastic "$id" 3 "${faults[rank]}"
        ((rank == 2)) || eventually has_members "$id" $((rank + 1)) || return
    done
    for death in die-in-training die-in-recovery; do
        for rank in 0 1 2; do
            [[ ${faults[rank]} == "$death" ]] || continue
            ends "$id-$rank" 137 && start "$id-spare-$rank" elastic "$id" 3 || return
        done
    done
    for rank in "${!pids[@]}"; do
        ends "$rank" 0 || return
    done
    grep -h '^result' "$id"-*.log | sort -u >"$id.results"
}

matches_a_run_without_faults() {
    trains "calm-$1" none none none && (($(wc -l <"calm-$1.results") == 3)) &&
        diff "calm-$1.results" "$1.results"
}

a_spare_recovers_a_dead_ranks_state_from_its_neighbour() {
    trains one none die-in-training none && matches_a_run_without_faults one &&
        grep 'rank 1 has its state of step 20 from rank 2' one-spare-1.log
}

that_neighbour_dies_during_the_recovery() {
    trains two die-in-training die-in-recovery none && matches_a_run_without_faults two &&
        grep 'rank 0 has its state of step 20 from rank 2' two-spare-*.log
}

an_mpi_job_grows_by_a_process_from_outside() {
    start job "$MPIRUN" --tag-output -n 2 grow bigger
    says job 'generation 1: rank 1 of 2' && start outsider grow bigger outside 2 &&
        ends outsider 0 '^joined at step [1-9][0-9]*; all 3 replicas are the same' &&
        ends job 0 ',1\]<stdout>: ?generation 2: rank 1 of 3'
}

etcd_start 1
play a_spare_recovers_a_dead_ranks_state_from_its_neighbour
play that_neighbour_dies_during_the_recovery
play an_mpi_job_grows_by_a_process_from_outside
finish
