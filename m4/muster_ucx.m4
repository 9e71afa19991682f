# UCX carries all traffic between processes but MPI's own.
AC_DEFUN([MUSTER_UCX], [MUSTER_PACKAGE([UCX], [ucx], [1.13], [libucx-dev])])
