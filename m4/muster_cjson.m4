# cJSON reads cards and etcd's replies.
AC_DEFUN([MUSTER_CJSON], [MUSTER_PACKAGE([CJSON], [libcjson], [1.7.13], [libcjson-dev])])
