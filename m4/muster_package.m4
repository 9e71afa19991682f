# MUSTER_PACKAGE(PREFIX, MODULE, MIN-VERSION, DEBIAN-PACKAGE)
# Requires a pkg-config module. Sets PREFIX_CFLAGS, PREFIX_LIBS and PREFIX_VERSION.
AC_DEFUN([MUSTER_PACKAGE], [
  PKG_CHECK_MODULES([$1], [$2 >= $3], [],
    [AC_MSG_ERROR([muster needs $2 $3 or later (on Debian: $4).
Add its folder to PKG_CONFIG_PATH, or set $1_CFLAGS and $1_LIBS.])])
  $1_VERSION=`$PKG_CONFIG --modversion $2 2>/dev/null || echo "given by $1_LIBS"`
  AC_DEFINE_UNQUOTED([$1_BUILT_WITH], ["$$1_VERSION"], [The version that `muster info` shows.])
])
