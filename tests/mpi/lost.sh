#!/usr/bin/env bash
# With Open MPI's options for recovery, the survivors of a rank's death get MEMBER_LOST.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?}/tests/support/tap.sh"

survivors_name_the_dead() {
    local said
    said=$(timeout 100 "${MPIRUN:?}" "$@" -n 4 "${builddir:?}/tests/mpi/lost.t" </dev/null 2>&1 | tr -d '\0')
    echo "$said"
    (($(grep -c '^survivor [013]: rank 2 of group "g" is gone' <<<"$said") == 3))
}

case $("${MPIRUN:?}" --version 2>&1) in
*"Open MPI) 4."* | *"OpenRTE) 4."*) recovery=(--enable-recovery) ;;
*"Open MPI"*) recovery=(--with-ft ulfm) ;;
*) echo "1..0 # SKIP needs Open MPI" && exit 0 ;;
esac
check "the survivors name the dead rank" survivors_name_the_dead "${recovery[@]}"
finish
