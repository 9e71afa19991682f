#!/usr/bin/env bash
# The benchmarks in Python run and report. Nothing here looks at how fast they are.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/prints.sh
. "$srcdir/tests/support/prints.sh"
# shellcheck source=tests/support/scratch.sh
. "$srcdir/tests/support/scratch.sh"
# shellcheck source=tests/support/python.sh
. "$srcdir/tests/support/python.sh"

compares_each_path() {
    prints 0 'in pages of 32 KiB' "$python" "$srcdir/bench/compare.py" --quick --libraries muster &&
        (($(grep -cE '^  muster, (mapped|ring|TCP) +[0-9.]+ GB/s$' <<<"$printed") == 6))
}

# The library is asked for one block fewer than the script checks.
notices_a_missing_block() {
    PYTHONPATH=$PYTHONPATH:$srcdir/bench prints 1 'muster, mapped: wrong bytes' "$python" -c '
import compare
prepare = compare.Muster.prepare
compare.Muster.prepare = lambda self, sources, targets: prepare(self, sources[1:], targets[1:])
compare.main()' --quick --libraries muster
}

# A stand-in for a build, whose first rank prints a time and a speed.
fake_bench() {
    local row='{"workload": "w", "name": "%s", "unit": "%s", "median": %s}'
    # shellcheck disable=SC2059 # the row is a format
    printf "{\"results\": [$row, $row]}" time seconds "$2" speed GB/s "$3" >"$1.json"
    # shellcheck disable=SC2016 # the stand-in expands them
    printf '#!/bin/sh\n[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 0 ] || cat "$0.json"\n' >"$1"
    chmod +x "$1"
}

compares_two_builds() {
    local turns=("$python" "$srcdir/bench/turns.py" --pairs 2) bench=$builddir/bin/muster-bench
    fake_bench old 4 10 && fake_bench new 2 5 &&
        prints 0 'time  *2.00 x   2.00 to 2.00' "${turns[@]}" ./old ./new &&
        grep 'speed  *0.50 x' <<<"$printed" &&
        prints 0 'one, waited for  *[0-9.]* x' "${turns[@]}" "$bench" "$bench" latency --quick
}

python_with numpy
check "the comparison runs each of muster's paths" compares_each_path
check "the comparison fails on wrong bytes" notices_a_missing_block
check "Python's cost is measured" prints 0 'us in C, .* us in Python' \
    "$python" "$srcdir/bench/python_cost.py" --pairs 2
check "two builds are compared in turns" compares_two_builds
finish
