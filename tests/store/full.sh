#!/usr/bin/env bash
# Plays full.t's scenes on a real file system of 2 MiB, mounted where no other process sees it.
# shellcheck disable=SC2016 # the inner shell expands these
on_small_disk() {
    unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=2m small "$0" && TMPDIR=$0 "$@"' \
        "$folder" "$@"
}

folder=$(mktemp -d)
trap 'rmdir "$folder"' EXIT
if on_small_disk true 2>/dev/null; then
    on_small_disk "${builddir:?}/tests/store/full.t"
else
    echo "1..0 # SKIP needs user namespaces, to mount a small file system"
fi
