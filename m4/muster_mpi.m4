# Finds MPI by pkg-config, and its launcher. Each MPI has another name for its module, and one in
# PKG_CONFIG_PATH goes before the system's.
AC_DEFUN([MUSTER_MPI], [
  AC_ARG_VAR([MPIRUN], [the launcher that the tests use])
  AC_PATH_PROGS([MPIRUN], [mpirun mpiexec], [mpirun])
  muster_mpis="mpi-c mpich ompi-c" muster_mpi=
  for muster_name in $muster_mpis; do
    AS_IF([test -z "$muster_mpi" && PKG_CONFIG_LIBDIR=/dev/null $PKG_CONFIG --exists $muster_name],
      [muster_mpi=$muster_name])
  done
  AS_IF([test -z "$muster_mpi"], [
    for muster_mpi in $muster_mpis; do
      PKG_CHECK_EXISTS([$muster_mpi], [break])
    done])
  MUSTER_PACKAGE([MPI], [$muster_mpi], [3], [libopenmpi-dev])
])
