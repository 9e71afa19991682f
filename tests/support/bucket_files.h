/* Gives the stand-in for S3 what checkpoints need: ranges, listings, conditions and uploads in
 * parts. Its bucket is "b". */
#ifndef TESTS_BUCKET_FILES_H
#define TESTS_BUCKET_FILES_H

#include "support/bucket.h"

extern struct bucket_files {
    atomic_int uploads;           /* that are unfinished */
    atomic_int late_errors;       /* so many completions answer 200, with an error in the body */
    atomic_int condition_refusal; /* the code for any request with a condition; 0 follows it */
} bucket_files;

void bucket_files_start(void); /* in place of bucket_start */

#endif
