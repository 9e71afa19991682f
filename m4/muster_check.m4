# Only `make check` needs Check.
AC_DEFUN([MUSTER_CHECK], [
  PKG_CHECK_MODULES([CHECK], [check >= 0.13],
    [CHECK_VERSION=`$PKG_CONFIG --modversion check`],
    [CHECK_VERSION="not found: make check needs it (on Debian: check)"])
])
