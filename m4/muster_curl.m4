# libcurl speaks to etcd.
AC_DEFUN([MUSTER_CURL], [MUSTER_PACKAGE([CURL], [libcurl], [7.80], [libcurl4-openssl-dev])])
