# Finds MPI by pkg-config, and its launcher. Open MPI names its module ompi-c.
AC_DEFUN([MUSTER_MPI], [
  AC_ARG_VAR([MPIRUN], [the launcher that the tests use])
  AC_PATH_PROGS([MPIRUN], [mpirun mpiexec], [mpirun])
  for muster_mpi in mpi-c mpich ompi-c; do
    PKG_CHECK_EXISTS([$muster_mpi], [break])
  done
  MUSTER_PACKAGE([MPI], [$muster_mpi], [3], [libopenmpi-dev])
])
