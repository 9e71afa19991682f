# The language, the warnings, --enable-werror, --enable-sanitizers and --enable-fuzzers.
AC_DEFUN([MUSTER_COMPILER], [
  MUSTER_CFLAGS="-std=c11 -pthread -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes"
  MUSTER_CFLAGS="$MUSTER_CFLAGS -Wmissing-prototypes -Wvla"
  # The library's own functions are not exported, but only the linker knows that. This lets the
  # compiler inline them.
  MUSTER_CFLAGS="$MUSTER_CFLAGS -fno-semantic-interposition"

  AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])],
    [], [enable_werror=no])
  AS_IF([test "$enable_werror" != no], [MUSTER_CFLAGS="$MUSTER_CFLAGS -Werror"])

  AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@], [build with -fsanitize=LIST (address,undefined)])],
    [], [enable_sanitizers=no])
  AC_ARG_ENABLE([fuzzers],
    [AS_HELP_STRING([--enable-fuzzers], [build for `make fuzz`, with CC=clang])],
    [], [enable_fuzzers=no])
  AS_IF([test "$enable_fuzzers" != no], [enable_sanitizers=fuzzer-no-link,address,undefined])
  AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
  AS_IF([test "$enable_sanitizers" != no], [
    MUSTER_CFLAGS="$MUSTER_CFLAGS -fsanitize=$enable_sanitizers -fno-sanitize-recover=all"
    MUSTER_CFLAGS="$MUSTER_CFLAGS -fno-omit-frame-pointer"])
  # clang objects to adding 0 to NULL, as a loop over an empty array does.
  AS_IF([test "$enable_fuzzers" != no], [MUSTER_CFLAGS="$MUSTER_CFLAGS -fno-sanitize=pointer-overflow"])
  AC_SUBST([MUSTER_CFLAGS])
  AM_CONDITIONAL([SANITIZED], [test "$enable_sanitizers" != no])
])
