/* File requests as S3 takes and answers them. No I/O. */
#ifndef MST_STORE_S3_S3_FILES_H
#define MST_STORE_S3_S3_FILES_H

#include "http/http.h"
#include "store/file_request.h"

const char *mst_s3_file_method(const mst_file_request *request);

/* `base` is the bucket's URL, and `prefix` the store's. */
void mst_put_s3_file_url(mst_buffer *url, const char *base, const char *prefix,
                         const mst_file_request *request);

/* Whether the call has done what was asked. S3 may answer 200, and put an error in the body. */
bool mst_s3_file_succeeded(const mst_file_request *request, const mst_http_call *call);

/* Sets the results from such a call. Returns NULL, or what is wrong with the answer. */
const char *mst_s3_read_file_answer(mst_file_request *request, const char *prefix,
                                    const mst_http_call *call);

/* What a 404 for its file or upload means: OK, NOT_FOUND, or PENDING if it is a refusal. */
muster_status mst_s3_file_absence(const mst_file_request *request, bool repeated);

bool mst_s3_refuses_condition(const mst_file_request *request, long http); /* takes NULL */

#endif
