# The CUDA runtime is loaded at run time, so a build needs nothing of it. Where its headers are
# found, the library's own declarations are checked against them.
AC_DEFUN([MUSTER_CUDA], [
  AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR], [check the GPU calls against the toolkit in DIR])
AS_HELP_STRING([--without-cuda], [never load CUDA: GPU pools are refused])],
    [], [with_cuda=auto])
  AC_SEARCH_LIBS([dlopen], [dl])

  AS_CASE([$with_cuda],
    [no], [muster_toolkits=],
    [auto|yes], [muster_toolkits="$CUDA_HOME $CUDA_PATH /usr/local/cuda /usr"],
    [muster_toolkits=$with_cuda])
  AC_MSG_CHECKING([for the headers of CUDA 12 or 13])
  muster_cflags=$CFLAGS CUDA_HEADERS=
  for muster_dir in $muster_toolkits; do
    for muster_include in "$muster_dir"/include "$muster_dir"/targets/*/include; do
      test -z "$CUDA_HEADERS" && test -f "$muster_include/cuda_runtime_api.h" || continue
      CFLAGS="$muster_cflags -I$muster_include"
      AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <cuda_runtime_api.h>
        _Static_assert(CUDART_VERSION >= 12000 && CUDART_VERSION < 14000, "");]])],
        [CUDA_HEADERS=$muster_include])
    done
  done
  CFLAGS=$muster_cflags
  AC_MSG_RESULT([${CUDA_HEADERS:-no}])

  AS_IF([test "$with_cuda" = no], [CUDA_SUMMARY=no],
    [test -n "$CUDA_HEADERS"], [CUDA_SUMMARY="loaded at run time; checked against $CUDA_HEADERS"],
    [test "$with_cuda" = auto], [CUDA_SUMMARY="loaded at run time; no headers to check against"],
    [AC_MSG_ERROR([no headers of CUDA 12 or 13 in: $muster_toolkits])])
  AS_IF([test "$with_cuda" != no], [AC_DEFINE([WITH_CUDA], [1], [GPU pools are allowed.])])
  AS_IF([test -n "$CUDA_HEADERS"], [
    AC_DEFINE([HAVE_CUDA_HEADERS], [1], [There are headers to check the GPU calls against.])
    CUDA_CFLAGS="-idirafter $CUDA_HEADERS"])
  AC_SUBST([CUDA_CFLAGS])
  AM_CONDITIONAL([WITH_CUDA], [test "$with_cuda" != no])
])
