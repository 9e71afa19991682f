# UCX carries all traffic between processes but MPI's own. Its newer headers raise warnings, so
# they count as the system's wherever they are.
AC_DEFUN([MUSTER_UCX], [
  MUSTER_PACKAGE([UCX], [ucx], [1.13], [libucx-dev])
  UCX_CFLAGS=`echo " $UCX_CFLAGS" | sed 's/ -I/ -isystem /g'`
])
