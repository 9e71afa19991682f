# Finds MPI by pkg-config, and its launcher. Each MPI has another name for its module, and one in
# PKG_CONFIG_PATH goes before the system's.
AC_DEFUN([MUSTER_MPI], [
  AC_ARG_WITH([mpi],
    [AS_HELP_STRING([--without-mpi], [leave out muster_mpi.h, muster-bench and the examples])])
  AC_ARG_VAR([MPIRUN], [the launcher that the tests use])
  AS_CASE([$with_mpi],
    [no], [MPI_VERSION=none MPIRUN=
      AC_DEFINE([MPI_BUILT_WITH], ["none"])],
    [""|yes], [MUSTER_FIND_MPI],
    [AC_MSG_ERROR([--with-mpi takes no folder: add $with_mpi/lib/pkgconfig to PKG_CONFIG_PATH])])
  AM_CONDITIONAL([WITH_MPI], [test "$with_mpi" != no])
])

AC_DEFUN([MUSTER_FIND_MPI], [
  AC_DEFINE([WITH_MPI], [1], [The calls of muster_mpi.h are there.])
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
