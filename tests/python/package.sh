#!/usr/bin/env bash
# The Python package, on NumPy.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/prints.sh
. "$srcdir/tests/support/prints.sh"
# shellcheck source=tests/support/scratch.sh
. "$srcdir/tests/support/scratch.sh"
# shellcheck source=tests/support/python.sh
. "$srcdir/tests/support/python.sh"
# shellcheck source=tests/support/etcd.sh
. "$srcdir/tests/support/etcd.sh"

python_with pytest numpy
etcd_start 1
for name in abi pools states snapshots requests streams stores checkpoints checkpoint_command models meeting; do
    check_pytest "$name"
done
finish
