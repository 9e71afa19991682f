#!/usr/bin/env bash
# What `make install` gives is enough to build and run a user's program, and exports no more.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"
: "${builddir:?}" "${bindir:?}" "${libdir:?}" "${includedir:?}" "${pkgconfigdir:?}" "${docdir:?}" "${mandir:?}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
examples=$root$docdir/examples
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
        "$srcdir/tests/install/user.c" -o "$work/user" $(pkg-config --libs muster) ${2:-}
}

runs_alone() {
    builds "$1" && diff <(echo "$VERSION") <("$work/user")
}

runs_under_mpirun() {
    builds "$1 -DWITH_MPI -DOMPI_SKIP_MPICXX $MPI_CFLAGS" "$MPI_LIBS" &&
        diff <(printf '%s\n' "$VERSION" "$VERSION") <($MPIRUN -n 2 "$work/user")
}

# Every call that the headers declare: a name with a parenthesis after it, outside a typedef.
declared() {
    # shellcheck disable=SC2086 # these are lists of words
    $CC -E -P $MPI_CFLAGS -I"$root$includedir" "$root$includedir"/*.h |
        grep -v '^typedef' | grep -oE '\bmuster_[a-z_0-9]+\(' | tr -d '(' | sort -u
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
    for program in muster ${MPIRUN:+muster-bench}; do
        "$root$bindir/$program" --help | grep -i "usage:.* $program" || return
    done
}

runs_the_demo() {
    $MPIRUN -n 3 "$1" | grep '^every byte is right'
}

examples_build() {
    MAKEFLAGS='' $MAKE -sj2 -C "$work" -f "$examples/GNUmakefile" CFLAGS="$sanitizers" &&
        runs_the_demo "$work/demo"
}

cmake_finds_it() {
    CFLAGS=$sanitizers cmake -S "$srcdir/tests/install" -B "$work/cmake" \
        -DCMAKE_PREFIX_PATH="$root$libdir/cmake" -DEXAMPLES="${MPIRUN:+$examples}" &&
        MAKEFLAGS='' cmake --build "$work/cmake" && diff <(echo "$VERSION") <("$work/cmake/user") &&
        { ! has_mpi || runs_the_demo "$work/cmake/demo"; }
}

# shows PAGE TEXT
shows() {
    MANWIDTH=100 man --warnings -M "$root$mandir" "$1" >"$work/page" 2>"$work/warnings" &&
        grep -qF -- "$2" "$work/page" && diff /dev/null "$work/warnings"
}

has_man_pages() {
    local call
    for call in $(declared); do
        grep -qF "$call(" "$root$mandir/$(sed 's/^\.so //' "$root$mandir/man3/$call.3")" || return
    done
    shows muster_offer 'Lends blocks' && shows libmuster 'Times are milliseconds' &&
        shows muster '--max-restarts' && shows muster MUSTER_TIMEOUT &&
        { ! has_mpi || { shows muster-bench '--svg FILE' && shows muster_connect_mpi 'MPI_Comm comm'; }; }
}

uninstalls() {
    make_in_root uninstall && diff /dev/null <(find "$root" ! -type d)
}

check "make install works" make_in_root install
check "muster.pc gives the version" pkg-config --exact-version="$VERSION" muster
check "a C program builds and runs without MPI's flags" runs_alone "$CC -std=c11"
check "so does a C++ program" runs_alone "${CXX:-c++} -std=c++11 -xc++"
if has_mpi; then
    check "a C++ program builds and runs under mpirun" runs_under_mpirun "${CXX:-c++} -std=c++11 -xc++"
    check "the examples build by their own makefile, and the demo runs" examples_build
fi
check "CMake finds it" cmake_finds_it
check "the commands and every call have man pages" has_man_pages
check "the library exports the headers' calls and nothing else" exports_the_headers_calls
check "the library and its symbols have versions" versions_every_symbol
check "the installed commands start" programs_start
check "make uninstall leaves no file" uninstalls
finish
