#!/usr/bin/env bash
# The Python package under mpirun, and the serving loop.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/prints.sh
. "$srcdir/tests/support/prints.sh"
# shellcheck source=tests/support/scratch.sh
. "$srcdir/tests/support/scratch.sh"
# shellcheck source=tests/support/python.sh
. "$srcdir/tests/support/python.sh"

ranks() {
    "${MPIRUN:?}" -n "$1" "$python" -m mpi4py "${@:2}"
}

serves() {
    prints 0 '^[1-9][0-9]* served, [1-9][0-9]* aborted, [0-9]+ partial hits, 0 wrong blocks, 0 leaked' \
        ranks "$1" "$srcdir/mpi-examples/serving.py" store
}

python_with numpy mpi4py
for level in multiple funneled; do
    check "groups of mpi4py at thread level $level" \
        "$MPIRUN" -n 3 "$python" "$srcdir/tests/python/ranks.py" "$level"
done
check "the serving loop at TP 2" serves 4
check "it has had partial hits" grep -E ' [1-9][0-9]* partial' <<<"$printed"
check "the same at TP 1, on that store" serves 3
finish
