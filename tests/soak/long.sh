#!/usr/bin/env bash
# long.sh SEED FAULTS OPERATIONS, for `make soak`. The logs stay in soak-logs if it fails.
# shellcheck source=tests/support/hosts.sh
. "${srcdir:?}/tests/support/hosts.sh"

hosts_make host0 host1 host2 etcd >&2 || exit
rm -rf soak-logs && mkdir soak-logs && cd soak-logs || exit
"${builddir:?}/tests/soak/soak.t" "$@" && rm -rf "$PWD"
