#!/usr/bin/env bash
# The manual is true to the product. tests/python/torch.sh runs its Python.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
# shellcheck source=tests/support/scratch.sh
. "$srcdir/tests/support/scratch.sh"
# shellcheck source=tests/support/python.sh
. "$srcdir/tests/support/python.sh"

the_settings_are_those_of_the_table() {
    local page=$srcdir/docs/settings.md
    muster info | awk -f "$srcdir/docs/tools/settings.awk" - "$page" | diff "$page" - ||
        { echo "run: make settings-page" && return 1; }
}

python_with subprocess
play the_settings_are_those_of_the_table
check "its C compiles, and its programs run" "$python" "$srcdir/tests/docs/snippets.py" c
check "its shell parses" "$python" "$srcdir/tests/docs/snippets.py" sh
check "its links lead somewhere" "$python" "$srcdir/tests/docs/snippets.py" links
finish
