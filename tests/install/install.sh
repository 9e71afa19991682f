#!/usr/bin/env bash
# What `make install` gives is enough to build and run a user's program, and exports no more.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
: "${builddir:?}" "${bindir:?}" "${libdir:?}" "${includedir:?}" "${pkgconfigdir:?}"

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
library=$root$libdir/libmuster.so
export PKG_CONFIG_PATH=$root$pkgconfigdir PKG_CONFIG_SYSROOT_DIR=$root
export PKG_CONFIG_ALLOW_SYSTEM_CFLAGS=1 PKG_CONFIG_ALLOW_SYSTEM_LIBS=1
export LD_LIBRARY_PATH=$root$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
sanitizers=$(grep -o -- '-fsanitize=[^ ]*' <<<"${BUILD_CFLAGS:?}")

make_in_root() {
    MAKEFLAGS='' $MAKE -sC "$builddir" "$1" DESTDIR="$root"
}

# builds COMPILER-AND-FLAGS [LIBRARIES]
builds() {
    # shellcheck disable=SC2046,SC2086 # these are lists of words
    $1 -Wall -Wextra -pedantic -Werror $sanitizers $(pkg-config --cflags muster) \
        "$srcdir/tests/install/user.c" -o "$root/user" $(pkg-config --libs muster) ${2:-}
}

runs_alone() {
    builds "$1" && diff <(echo "$VERSION") <("$root/user")
}

runs_under_mpirun() {
    builds "$1 -DWITH_MPI -DOMPI_SKIP_MPICXX $MPI_CFLAGS" "$MPI_LIBS" &&
        diff <(printf '%s\n' "$VERSION" "$VERSION") <($MPIRUN -n 2 "$root/user")
}

# Every call that the headers declare: a name with a parenthesis after it, outside a typedef.
declared() {
    # shellcheck disable=SC2086 # these are lists of words
    $CC -E -P $MPI_CFLAGS -I"$root$includedir" "$root$includedir/muster_mpi.h" |
        grep -v '^typedef' | grep -oE '\bmuster_[a-z_0-9]+\(' | tr -d '(' | sort
}

exported() {
    nm -D --defined-only "$library" | awk '$2 != "A" { print $3 }'
}

exports_the_headers_calls() {
    declared | grep -x muster_open && diff <(declared) <(exported | sed 's/@.*//' | sort)
}

versions_every_symbol() {
    readelf -d "$library" | grep 'SONAME.*\[libmuster\.so\.[0-9]*\]' &&
        ! exported | grep -v '@MUSTER_[0-9]'
}

programs_start() {
    local program
    for program in muster muster-bench; do
        "$root$bindir/$program" --help | grep -i "usage:.* $program" || return
    done
}

uninstalls() {
    rm -f "$root/user"
    make_in_root uninstall && diff /dev/null <(find "$root" ! -type d)
}

check "make install works" make_in_root install
check "muster.pc gives the version" pkg-config --exact-version="$VERSION" muster
check "a C program builds and runs without MPI's flags" runs_alone "$CC -std=c11"
check "a C++ program builds and runs under mpirun" runs_under_mpirun "${CXX:-c++} -std=c++11 -xc++"
check "the library exports the headers' calls and nothing else" exports_the_headers_calls
check "the library and its symbols have versions" versions_every_symbol
check "the installed commands start" programs_start
check "make uninstall leaves no file" uninstalls
finish
