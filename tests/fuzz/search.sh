#!/usr/bin/env bash
# search.sh SECONDS [TARGET...], for `make fuzz`. What it learns stays in fuzz-corpus, and an input
# that fails is left in fuzz-found.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
fuzzer=${builddir:?}/tests/fuzz/libfuzzer.t
seconds=$1
shift

search() {
    local log=fuzz-corpus/$1.log
    mkdir -p "fuzz-corpus/$1" fuzz-found
    FUZZ=$1 "$fuzzer" "fuzz-corpus/$1" -max_total_time="$seconds" -timeout=20 -len_control=10 -malloc_limit_mb=512 \
        -artifact_prefix="fuzz-found/$1-" >"$log" 2>&1 || { tail -n 60 "$log" && return 1; }
    grep DONE "$log"
}

# shellcheck disable=SC2046 # the names are words
(($#)) || set -- $(env -u FUZZ "$fuzzer")
for target; do
    check "$target" search "$target"
done | tee fuzz.log
! grep -q '^not ok' fuzz.log && grep -q '^ok' fuzz.log
