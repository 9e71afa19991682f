/* The files of a directory store. These calls block, and return 0 or an errno. Any thread may call.
 */
#ifndef MST_FOLDER_H
#define MST_FOLDER_H

#include <limits.h>
#include <sys/stat.h>

#include "store/store.h"

#define MST_UNFINISHED ".part-" /* starts the name of a file that is being written */

/* `root` and `name`, which together are known to fit. Returns `path`. */
char *mst_folder_path(char path[PATH_MAX], const char *root, const char *name);

/* Appends the names in a folder of the store that can be at that `depth`, as mst_listed_name.
 * Among objects, if `unfinished` is not NULL, it removes the files of writers that have died and
 * adds the bytes of the others to it. */
int mst_folder_list(const char *path, int depth, mst_buffer *listing, uint64_t *unfinished);

static inline int64_t mst_used_ns(const struct stat *about)
{
    return mst_time_of(about->st_mtim);
}

void mst_file_mark_used(int fd);

#endif
