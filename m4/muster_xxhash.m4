# xxHash gives checksums and fingerprints. XXH3 is stable from 0.8.0.
AC_DEFUN([MUSTER_XXHASH], [
  MUSTER_PACKAGE([XXHASH], [libxxhash], [0.8.0], [libxxhash-dev])
  AC_MSG_CHECKING([whether xxHash picks its instructions at run time])
  muster_cflags=$CFLAGS muster_libs=$LIBS
  CFLAGS="$CFLAGS $XXHASH_CFLAGS" LIBS="$XXHASH_LIBS $LIBS"
  AC_LINK_IFELSE(
    [AC_LANG_PROGRAM([#include <xxh_x86dispatch.h>], [return !XXH3_64bits_withSeed("", 0, 0);])],
    [AC_DEFINE([HAVE_XXHASH_DISPATCH], [1], [xxHash has its x86 dispatcher.]) AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])])
  CFLAGS=$muster_cflags LIBS=$muster_libs
])
