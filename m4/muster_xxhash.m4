# xxHash gives checksums and fingerprints. XXH3 is stable from 0.8.0.
AC_DEFUN([MUSTER_XXHASH], [MUSTER_PACKAGE([XXHASH], [libxxhash], [0.8.0], [libxxhash-dev])])
