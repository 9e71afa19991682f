/* A folder whose files are written out of sight, and then all put in place. One that is there
 * already is filled, never replaced, so it keeps its mode, group and ACL, and may be a mount point
 * or a working directory. Calls print a failure, and return the exit status. */
#ifndef MUSTER_STAGED_FOLDER_H
#define MUSTER_STAGED_FOLDER_H

#include <limits.h>

/* Set `path`, and zero the rest. */
typedef struct staged_folder {
    const char *path;
    char temp[PATH_MAX]; /* where the files are written; "" unless there is such a folder */
    int fd;              /* of `temp` */
} staged_folder;

/* `path` must be absent or empty. Its missing parents are made. Close it whatever the result. */
int staged_folder_open(staged_folder *self);

/* The files must have been synced. Where they come one by one, those that match the pattern `last`
 * come after the others. */
int staged_folder_publish(staged_folder *self, const char *last);

void staged_folder_close(staged_folder *self); /* removes what was not published */

#endif
