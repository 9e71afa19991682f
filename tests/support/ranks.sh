# shellcheck shell=bash
# TAP for programs of scenes under mpirun; see job.h.
ranks_count=0

# on_ranks COUNT PROGRAM OPTION: a test for each scene that passes, and one for the job's end.
on_ranks() {
    local output line verdict=ok
    output=$("${MPIRUN:?}" -n "$1" "${builddir:?}/tests/$2.t" "$3" </dev/null 2>&1) || verdict="not ok"
    while IFS= read -r line; do
        if [[ $line == "ok - "* ]]; then
            echo "ok $((++ranks_count)) ${line#ok }"
        else
            echo "# $line"
        fi
    done <<<"$output"
    [[ $output == *"ok - "* ]] || verdict="not ok"
    echo "$verdict $((++ranks_count)) - $2 $3 ends well on $1 ranks"
}

finish() {
    echo "1..$ranks_count"
}
