# libcurl speaks to etcd and S3.
AC_DEFUN([MUSTER_CURL], [MUSTER_PACKAGE([CURL], [libcurl], [7.80], [libcurl4-openssl-dev])])
