/* Where an S3 store is, and who asks. Each item comes from the URL, else from the AWS_ variables,
 * else from AWS's files. No server is ever asked for credentials. */
#ifndef MST_AWS_H
#define MST_AWS_H

#include "store/url.h"

/* All are NULL if there are none, and requests then go unsigned. */
typedef struct mst_credentials {
    char *key_id, *secret, *token;
} mst_credentials;

typedef struct mst_aws {
    char *base; /* the bucket's URL, with no slash at its end */
    char *region, *ca;
    uint32_t attempts;
    mst_credentials credentials;
    bool from_files;
    char *profile, *credentials_file, *config_file;
} mst_aws;

/* Free it whatever the result. */
muster_status mst_aws_read(mst_aws *aws, const mst_url *url, mst_error *error);
void mst_aws_free(mst_aws *aws);

/* Reads the credentials again, if they came from a file. True if they have changed. */
bool mst_aws_refresh(mst_aws *aws);

#endif
