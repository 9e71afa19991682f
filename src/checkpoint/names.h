/* Where a checkpoint's files lie in a store: see docs/format.md. No I/O. */
#ifndef MST_CHECKPOINT_NAMES_H
#define MST_CHECKPOINT_NAMES_H

#include <stdbool.h>
#include <string.h>

#include "util/limits.h"

#define MST_MANIFEST "muster.jsonl"     /* in the checkpoint's folder */
#define MST_MANIFEST_TEMP "muster.part" /* these two in a save's folder */
#define MST_RUNNING_MARK "running"
#define MST_TENSORS_SUFFIX ".safetensors"

enum {
    MST_NAME_ROOM = MST_NAME_MAX + 1,
    MST_SAVE_ROOM = sizeof "save-0123456789abcdef"
};

/* The folder of a valid name: mostly the name itself, and always one step of a path. */
void mst_folder_of_name(char folder[MST_NAME_ROOM], const char *name);

/* The other way round. False if no name has that folder. That of a name which was too long for one
 * cannot be undone, so `name` is then "". */
bool mst_name_of_folder(char name[MST_NAME_ROOM], const char *folder);

/* Drops the slashes that tab completion puts after a folder. False if the name has none, or nothing
 * else. Inline, so that the `muster` command can use it too. */
static inline bool mst_name_without_slashes(char bare[MST_NAME_ROOM], const char *name)
{
    size_t length = strlen(name);
    while (length && name[length - 1] == '/')
        length--;
    if (!length || !name[length] || length > MST_NAME_MAX)
        return false;
    memcpy(bare, name, length);
    bare[length] = '\0';
    return true;
}

void mst_new_save_name(char save[MST_SAVE_ROOM]);
bool mst_is_save_name(const char *name);

/* Whether it can only be a file in the folder that it is appended to. */
bool mst_is_file_name(const char *name);

bool mst_has_suffix(const char *name, const char *suffix);

#endif
