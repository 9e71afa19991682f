#!/usr/bin/env bash
# The scenes of tiers and stores, on MPI's ranks.
# shellcheck source=tests/support/ranks.sh
. "${srcdir:?}/tests/support/ranks.sh"

on_ranks 2 tiers/disk --mpi
on_ranks 2 tiers/pairs --mpi
on_ranks 3 store/keys --mpi
[[ ! -x ${builddir:?}/tests/tiers/gpu.t ]] || on_ranks 2 tiers/gpu --mpi
finish
