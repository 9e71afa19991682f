/* A Hugging Face model folder while it is written: under another name, and with its safetensors
 * files mapped, so that a load can fill them. Calls print a failure, and return the exit status. */
#ifndef MUSTER_MODEL_FOLDER_H
#define MUSTER_MODEL_FOLDER_H

#include <muster.h>

#include "cmd/staged_folder.h"

/* Set `place.path`, and zero the rest. */
typedef struct model_folder {
    staged_folder place;
    struct mapped_file *files;
    size_t file_count;
} model_folder;

/* The path must be absent or empty. Close the folder whatever the result. */
int model_folder_open(model_folder *self);

/* Copies the files of another model's folder, but for its weights. The config is made to name
 * `dtype`, unless that is NULL. */
int model_folder_copy_from(model_folder *self, const char *other, const char *dtype);

/* Makes the files, and sets each array's `base`. The arrays are whole, and of dtypes that
 * safetensors has. A tensor's name is its array's without the first `cut` bytes. */
int model_folder_lay_out(model_folder *self, muster_array *arrays, size_t count, size_t cut,
                         uint64_t shard_bytes);

int model_folder_publish(model_folder *self); /* syncs it, and puts it in place */
void model_folder_close(model_folder *self);  /* removes it, unless it was published */

#endif
