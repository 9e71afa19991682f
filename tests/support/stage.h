/* Between the two ways to start a job's ranks, in stage.c, and what runs on them. */
#ifndef TESTS_STAGE_H
#define TESTS_STAGE_H

#include "support/job.h"

#define STAGE_FAILURE "failure" /* the key of the first failed expectation */

void stage_play(const scene *its, bool over_mpi); /* once `job` is set */
bool stage_was_killed(int rank);

#endif
