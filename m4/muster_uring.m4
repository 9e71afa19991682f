# liburing carries the I/O of disk pools.
AC_DEFUN([MUSTER_URING], [MUSTER_PACKAGE([URING], [liburing], [2.0], [liburing-dev])])
