#include "cmd/model_folder.h"

#include <cJSON.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/dtypes.h"
#include "cmd/command.h"
#include "cmd/config_dtype.h"

#define CONFIG "config.json"

enum {
    HEADER_ALIGN = 64,
    NAME_ROOM = 96
};

typedef struct mapped_file {
    char name[NAME_ROOM];
    muster_array *first, *end;
    char *data;
    size_t size;
} mapped_file;

int model_folder_open(model_folder *self)
{
    return staged_folder_open(&self->place);
}

/* Its room is taken at once, since a full disk under a mapping would be a signal. */
static int map_new_file(const model_folder *self, const char *name, size_t size, char **data)
{
    int fd = openat(self->place.fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int failure = fd < 0 ? errno : size ? posix_fallocate(fd, 0, (off_t)size) : 0;
    void *mapped = failure || !size ? NULL : mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
    failure = mapped == MAP_FAILED ? errno : failure;
    if (fd >= 0)
        close(fd);
    *data = failure ? NULL : mapped;
    return failure ? command_cannot("write", self->place.temp, name, failure) : EXIT_SUCCESS;
}

static int sync_and_unmap(const model_folder *self, const char *name, char *data, size_t size)
{
    int failure = !size || msync(data, size, MS_SYNC) == 0 ? 0 : errno;
    if (size)
        munmap(data, size);
    return failure ? command_cannot("write", self->place.temp, name, failure) : EXIT_SUCCESS;
}

static int write_file(const model_folder *self, const char *name, const char *text, size_t size)
{
    char *data;
    int result = map_new_file(self, name, size, &data);
    return data ? sync_and_unmap(self, name, memcpy(data, text, size), size) : result;
}

/* ---- Other files ----------------------------------------------------------------------------- */

static bool is_weights(const char *name)
{
    static const char *const patterns[] = {
        ".*",   "*.safetensors", "*.index.json", "*.bin",  "*.pt",     "*.pth",        "*.h5",
        "*.ot", "*.msgpack",     "*.gguf",       "*.onnx", "*.tflite", "muster.jsonl", NULL};
    for (const char *const *pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static int write_config(const model_folder *self, const char *text, size_t size, const char *dtype)
{
    char *edited = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&edited, &length);
    if (!stream)
        return command_cannot("write", self->place.temp, CONFIG, ENOMEM);
    config_dtype_write(stream, text, size, dtype);
    bool failed = ferror(stream);
    int result = fclose(stream) != 0 || failed || !edited
                     ? command_cannot("write", self->place.temp, CONFIG, ENOMEM)
                     : write_file(self, CONFIG, edited, length);
    free(edited);
    return result;
}

/* Returns 0 or an errno. */
static int read_whole(int fd, char *data, size_t size)
{
    for (ssize_t got; size; data += got, size -= (size_t)got)
        if ((got = read(fd, data, size)) <= 0)
            return got ? errno : EIO;
    return 0;
}

static int copy_config(const model_folder *self, int fd, size_t size, const char *path,
                       const char *dtype)
{
    char *text = malloc(size + 1);
    if (!text)
        return command_cannot("read", path, CONFIG, ENOMEM);
    int failure = read_whole(fd, text, size);
    int result = failure ? command_cannot("read", path, CONFIG, failure)
                         : write_config(self, text, size, dtype);
    free(text);
    return result;
}

static int copy_bytes(const model_folder *self, int fd, size_t size, const char *path,
                      const char *name)
{
    char *data;
    int result = map_new_file(self, name, size, &data);
    if (!data)
        return result;
    int failure = read_whole(fd, data, size);
    if (failure)
        result = command_cannot("read", path, name, failure);
    return sync_and_unmap(self, name, data, size) || result;
}

static int copy_file(const model_folder *self, DIR *folder, const char *path, const char *name,
                     const char *dtype)
{
    struct stat about;
    if (is_weights(name) || fstatat(dirfd(folder), name, &about, 0) != 0 || !S_ISREG(about.st_mode))
        return EXIT_SUCCESS;
    int fd = openat(dirfd(folder), name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return command_cannot("read", path, name, errno);
    size_t size = (size_t)about.st_size;
    int result = dtype && strcmp(name, CONFIG) == 0 ? copy_config(self, fd, size, path, dtype)
                                                    : copy_bytes(self, fd, size, path, name);
    close(fd);
    return result;
}

int model_folder_copy_from(model_folder *self, const char *other, const char *dtype)
{
    DIR *folder = opendir(other);
    if (!folder)
        return command_cannot("read", other, "", errno);
    int result = faccessat(dirfd(folder), CONFIG, R_OK, 0) == 0
                     ? EXIT_SUCCESS
                     : command_cannot("read", other, CONFIG, errno);
    for (const struct dirent *entry; result == EXIT_SUCCESS && (entry = readdir(folder));)
        result = copy_file(self, folder, other, entry->d_name, dtype);
    closedir(folder);
    return result;
}

/* ---- Weights --------------------------------------------------------------------------------- */

static uint64_t bytes_of(const muster_array *array)
{
    uint64_t bytes = array->element_bytes;
    for (uint32_t d = 0; d < array->dims; d++)
        bytes *= array->shape[d];
    return bytes;
}

static bool add_numbers(cJSON *object, const char *name, const uint64_t *numbers, size_t count)
{
    cJSON *list = cJSON_AddArrayToObject(object, name);
    for (size_t i = 0; list && i < count; i++)
        if (!cJSON_AddItemToArray(list, cJSON_CreateNumber((double)numbers[i])))
            return false;
    return list;
}

/* For cJSON_free; or NULL. */
static char *header_of(const mapped_file *file, size_t cut)
{
    cJSON *header = cJSON_CreateObject();
    bool good =
        cJSON_AddStringToObject(cJSON_AddObjectToObject(header, "__metadata__"), "format", "pt");
    uint64_t at = 0;
    for (const muster_array *array = file->first; good && array != file->end; array++) {
        cJSON *tensor = cJSON_AddObjectToObject(header, array->name + cut);
        const uint64_t ends[] = {at, at + bytes_of(array)};
        at = ends[1];
        good =
            cJSON_AddStringToObject(
                tensor, "dtype", mst_dtype_of_ours(array->dtype, array->element_bytes)->theirs) &&
            add_numbers(tensor, "shape", array->shape, array->dims) &&
            add_numbers(tensor, "data_offsets", ends, 2);
    }
    char *text = good ? cJSON_PrintUnformatted(header) : NULL;
    cJSON_Delete(header);
    return text;
}

static int make_weights_file(const model_folder *self, mapped_file *file, size_t cut)
{
    char *header = header_of(file, cut);
    if (!header)
        return command_cannot("write", self->place.temp, file->name, ENOMEM);
    size_t length = strlen(header);
    uint64_t at = (sizeof at + length + HEADER_ALIGN - 1) / HEADER_ALIGN * HEADER_ALIGN;
    uint64_t padded = at - sizeof at;
    file->size += at;
    int result = map_new_file(self, file->name, file->size, &file->data);
    if (file->data) {
        memcpy(file->data, &padded, sizeof padded);
        memset(mempcpy(file->data + sizeof padded, header, length), ' ', padded - length);
    }
    for (muster_array *array = file->first; file->data && array != file->end; array++) {
        array->base = file->data + at;
        at += bytes_of(array);
    }
    cJSON_free(header);
    return result;
}

static char *index_of(const model_folder *self, size_t cut)
{
    cJSON *index = cJSON_CreateObject(), *metadata = cJSON_AddObjectToObject(index, "metadata"),
          *map = cJSON_AddObjectToObject(index, "weight_map");
    bool good = true;
    uint64_t total = 0;
    for (const mapped_file *file = self->files; file != self->files + self->file_count; file++)
        for (const muster_array *array = file->first; array != file->end; array++) {
            good = good && cJSON_AddStringToObject(map, array->name + cut, file->name);
            total += bytes_of(array);
        }
    good = good && cJSON_AddNumberToObject(metadata, "total_size", (double)total);
    char *text = good ? cJSON_Print(index) : NULL;
    cJSON_Delete(index);
    return text;
}

static int write_index(const model_folder *self, size_t cut)
{
    static const char name[] = "model.safetensors.index.json";
    char *text = index_of(self, cut);
    if (!text)
        return command_cannot("write", self->place.temp, name, ENOMEM);
    size_t size = strlen(text) + 1;
    text[size - 1] = '\n';
    int result = write_file(self, name, text, size);
    cJSON_free(text);
    return result;
}

/* The format has no padding, so wider elements come first. */
static int by_width(const void *left, const void *right)
{
    const muster_array *one = left, *other = right;
    if (one->element_bytes != other->element_bytes)
        return one->element_bytes > other->element_bytes ? -1 : 1;
    return strverscmp(one->name, other->name);
}

int model_folder_lay_out(model_folder *self, muster_array *arrays, size_t count, size_t cut,
                         uint64_t shard_bytes)
{
    if (!(self->files = calloc(count, sizeof *self->files)))
        return command_cannot("write", self->place.temp, "", ENOMEM);
    qsort(arrays, count, sizeof *arrays, by_width);
    mapped_file *file = NULL;
    for (muster_array *array = arrays; array != arrays + count; file->end = ++array) {
        if (!file || (file->size && file->size + bytes_of(array) > shard_bytes))
            (file = &self->files[self->file_count++])->first = array;
        if ((file->size += bytes_of(array)) > INT64_MAX / 2)
            return command_cannot("write", self->place.temp, "", EFBIG);
    }
    bool several = self->file_count > 1;
    for (size_t i = 0; i < self->file_count; i++) {
        snprintf(self->files[i].name, NAME_ROOM,
                 several ? "model-%05zu-of-%05zu.safetensors" : "model.safetensors", i + 1,
                 self->file_count);
        if (make_weights_file(self, &self->files[i], cut))
            return EXIT_FAILURE;
    }
    return several ? write_index(self, cut) : EXIT_SUCCESS;
}

/* ---- The end --------------------------------------------------------------------------------- */

int model_folder_publish(model_folder *self)
{
    for (mapped_file *file = self->files; file != self->files + self->file_count; file++) {
        char *data = file->data;
        file->data = NULL;
        if (sync_and_unmap(self, file->name, data, file->size))
            return EXIT_FAILURE;
    }
    /* With its index there, a model that still lacks a file cannot pass for whole. */
    return staged_folder_publish(&self->place, "*.safetensors");
}

void model_folder_close(model_folder *self)
{
    for (size_t i = 0; i < self->file_count; i++)
        if (self->files[i].data)
            munmap(self->files[i].data, self->files[i].size);
    free(self->files);
    staged_folder_close(&self->place);
}
