# shellcheck shell=bash
# prints STATUS PATTERN COMMAND...: passes if the command exits with that status, and a line of its
# stdout or stderr matches the extended pattern. All that it printed is left in $printed.
prints() {
    local status=0
    printed=$("${@:3}" 2>&1) || status=$?
    printf '%s\n(exit status %d)\n' "$printed" "$status"
    ((status == $1)) && grep -qE -- "$2" <<<"$printed"
}
