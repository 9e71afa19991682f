#include "store/model_id.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/hash.h"
#include "util/json.h"
#include "util/limits.h"
#include "util/list.h"
#include "util/params.h"

enum {
    CHUNK = 1 << 20,
    JSON_MAX = 256 << 20,
    LABEL_MAX = MST_NAME_MAX - 33 /* before a hyphen and 32 digits */
};

typedef struct identity {
    mst_hash128 sum; /* of a term for each config and each weight, so their order does not count */
    char label[LABEL_MAX + 1];
    bool has_config, has_weights;
} identity;

static mst_hash128 extend(mst_hash128 hash, const void *data, size_t size)
{
    const mst_hash128 both[] = {hash, mst_hash_wide(data, size)};
    return mst_hash_wide(both, sizeof both);
}

static mst_hash128 hash_text(const char *text)
{
    return mst_hash_wide(text, strlen(text));
}

static void add(mst_hash128 *sum, mst_hash128 term)
{
    sum->low += term.low;
    sum->high += term.high;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

/* ---- Configs --------------------------------------------------------------------------------- */

/* They tell where and how a model was loaded. Every other field counts. */
static const char *const incidental_fields[] = {
    "_name_or_path",           "name_or_path",
    "base_model_name_or_path", "_commit_hash",
    "transformers_version",    "use_cache",
    "_attn_implementation",    "_attn_implementation_autoset",
    "attn_implementation",     NULL};

static mst_hash128 hash_value(const cJSON *value)
{
    if (cJSON_IsString(value))
        return extend(hash_text("string"), value->valuestring, strlen(value->valuestring));
    if (cJSON_IsNumber(value))
        return extend(hash_text("number"), &value->valuedouble, sizeof value->valuedouble);
    if (!cJSON_IsArray(value) && !cJSON_IsObject(value))
        return hash_text(cJSON_IsTrue(value) ? "true" : cJSON_IsFalse(value) ? "false" : "null");
    mst_hash128 hash = hash_text(cJSON_IsArray(value) ? "array" : "object");
    for (const cJSON *member = value->child; member; member = member->next) {
        mst_hash128 its = hash_value(member);
        if (cJSON_IsArray(value))
            hash = extend(hash, &its, sizeof its);
        else if (!is_among(member->string, incidental_fields))
            add(&hash, extend(hash_text(member->string), &its, sizeof its));
    }
    return hash;
}

/* Python writes Infinity and NaN, which JSON lacks. A number past any double reads as the first,
 * and a text of one DEL character stands for the second. */
static void spell_out_non_finite(char *text)
{
    static const char word[] = "Infinity", number[] = "1e999999";
    for (bool quoted = false; *text; text++) {
        if (*text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted && strncmp(text, word, strlen(word)) == 0)
            memcpy(text, number, sizeof number - 1);
        else if (!quoted && strncmp(text, "NaN", 3) == 0)
            text = (char *)mempcpy(text, "\"\x7f\"", 3) - 1;
    }
}

/* Frees the text. */
static muster_status parse_object(mst_buffer *text, cJSON **object, mst_error *error)
{
    bool held = mst_buffer_extend(text, 0) != NULL;
    if (held)
        spell_out_non_finite(text->data);
    *object = held ? mst_json_parse(text->data, text->size) : NULL;
    mst_buffer_free(text);
    if (*object && cJSON_IsObject(*object))
        return MUSTER_OK;
    bool no_memory = !held || (!*object && mst_json_starved());
    cJSON_Delete(*object);
    return no_memory ? mst_no_memory(error)
                     : mst_fail(error, MUSTER_ERR_INVALID, "it is not a JSON object in UTF-8");
}

static void add_config(identity *self, const char *name, const cJSON *config)
{
    mst_hash128 hash = hash_value(config);
    add(&self->sum, extend(extend(hash_text("config"), name, strlen(name)), &hash, sizeof hash));
    const char *type = mst_json_string(config, "model_type");
    mst_error unfit;
    if (type && !*self->label && strlen(type) <= LABEL_MAX && !mst_name_check(type, "", &unfit))
        snprintf(self->label, sizeof self->label, "%s", type);
}

static muster_status add_given_config(identity *self, const char *json, mst_error *error)
{
    mst_buffer text = {0};
    mst_put(&text, json, strlen(json));
    cJSON *config;
    if (parse_object(&text, &config, error))
        return mst_error_within(error, "the config");
    add_config(self, "", config);
    cJSON_Delete(config);
    self->has_config = true;
    return MUSTER_OK;
}

/* ---- Weights in memory ----------------------------------------------------------------------- */

static mst_hash128 start_weight(const char *name)
{
    return extend(hash_text("weight"), name, strlen(name));
}

static muster_status add_weight(identity *self, const muster_model_params *params, size_t index,
                                mst_error *error)
{
    const muster_weight *weight = &params->weights[index];
    if (!weight->name || weight->reserved[0] || weight->reserved[1])
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "weight %zu has no name, or reserved fields that are not zero", index);
    const char *data = weight->data;
    if (!data && weight->bytes && params->fetch)
        data = params->fetch(index, params->user);
    if (!data && weight->bytes)
        return mst_fail(error, MUSTER_ERR_INVALID, "weight \"%s\" has no data", weight->name);
    mst_hash128 hash = start_weight(weight->name);
    for (uint64_t at = 0; at < weight->bytes; at += CHUNK)
        hash = extend(hash, data + at, MST_MIN(weight->bytes - at, CHUNK));
    add(&self->sum, hash);
    self->has_weights |= weight->bytes > 0;
    return MUSTER_OK;
}

/* ---- Folders --------------------------------------------------------------------------------- */

typedef struct folder {
    identity *identity;
    int fd;
    bool has_safetensors; /* for the whole model, which loaders prefer to the other formats */
    mst_buffer chunk;
} folder;

static muster_status cannot_read(mst_error *error)
{
    int cause = errno;
    muster_status status = cause == ENOENT ? MUSTER_ERR_NOT_FOUND : mst_status_of_errno(cause);
    return mst_fail(error, status, "%s", mst_strerror(cause));
}

/* Appends a chunk, or less at the file's end. */
static muster_status read_chunk(int fd, mst_buffer *into, mst_error *error)
{
    char *room = mst_buffer_extend(into, CHUNK);
    if (!room)
        return mst_no_memory(error);
    size_t done = 0;
    for (ssize_t count = 1; count && done < CHUNK; done += (size_t)MST_MAX(count, 0))
        if ((count = read(fd, room + done, CHUNK - done)) < 0 && errno != EINTR)
            return cannot_read(error);
    into->size -= CHUNK - done;
    into->data[into->size] = '\0';
    return MUSTER_OK;
}

static muster_status read_json(int fd, cJSON **object, mst_error *error)
{
    mst_buffer text = {0};
    muster_status status = MUSTER_OK;
    for (size_t full = 0; !status && text.size == full && full < JSON_MAX; full += CHUNK)
        status = read_chunk(fd, &text, error);
    if (status == MUSTER_OK)
        return parse_object(&text, object, error);
    mst_buffer_free(&text);
    return status;
}

static bool is_adapter(const char *name)
{
    return strncmp(name, "adapter_", strlen("adapter_")) == 0;
}

typedef muster_status file_fn(folder *self, const char *name, int fd, mst_error *error);

static muster_status take_file(folder *self, const char *name, file_fn *take, mst_error *error)
{
    int fd = openat(self->fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    muster_status status = fd < 0 || fstat(fd, &about) != 0 ? cannot_read(error)
                           : S_ISREG(about.st_mode)
                               ? take(self, name, fd, error)
                               : mst_fail(error, MUSTER_ERR_INVALID, "it is not a plain file");
    if (fd >= 0)
        close(fd);
    return status == MUSTER_OK ? MUSTER_OK : mst_error_within(error, "%s", name);
}

static muster_status take_config(folder *self, const char *name, int fd, mst_error *error)
{
    cJSON *config;
    MST_TRY(read_json(fd, &config, error));
    add_config(self->identity, name, config);
    cJSON_Delete(config);
    self->identity->has_config |= !strcmp(name, "config.json") || !strcmp(name, "params.json");
    return MUSTER_OK;
}

static muster_status take_weights(folder *self, const char *name, int fd, mst_error *error)
{
    mst_hash128 hash = start_weight(name);
    do {
        mst_buffer_clear(&self->chunk);
        MST_TRY(read_chunk(fd, &self->chunk, error));
        if (self->chunk.size)
            hash = extend(hash, self->chunk.data, self->chunk.size);
    } while (self->chunk.size == CHUNK);
    add(&self->identity->sum, hash);
    self->identity->has_weights |= !is_adapter(name);
    return MUSTER_OK;
}

static bool holds_weights(const folder *self, const char *name)
{
    static const char *const others[] = {".bin", ".pt",      ".pth", ".gguf",
                                         ".h5",  ".msgpack", ".npz", NULL};
    static const char *const of_training[] = {"training_args.bin", "optimizer.pt", "scheduler.pt",
                                              "rng_state.pth", NULL};
    const char *extension = strrchr(name, '.');
    if (*name == '.' || !extension || is_among(name, of_training))
        return false;
    return strcmp(extension, ".safetensors") == 0 ||
           ((!self->has_safetensors || is_adapter(name)) && is_among(extension, others));
}

/* Without a file that it lists, two models that differ only there would look alike. */
static muster_status check_index(folder *self, const char *name, int fd, mst_error *error)
{
    (void)name;
    cJSON *index;
    MST_TRY(read_json(fd, &index, error));
    const cJSON *map = mst_json_member(index, "weight_map");
    muster_status status = MUSTER_OK;
    const char *last = "";
    for (const cJSON *each = map ? map->child : NULL; each && !status; each = each->next) {
        const char *file = cJSON_IsString(each) ? each->valuestring : last;
        if (strcmp(file, last) != 0 && (strchr(file, '/') || !holds_weights(self, file) ||
                                        faccessat(self->fd, file, F_OK, 0) != 0))
            status = mst_fail(error, MUSTER_ERR_NOT_FOUND,
                              "it lists %s, which is not among the folder's weights", file);
        last = file;
    }
    cJSON_Delete(index);
    return status;
}

static muster_status take_entry(folder *self, const char *name, mst_error *error)
{
    static const char *const configs[] = {"config.json",
                                          "params.json",
                                          "adapter_config.json",
                                          "hf_quant_config.json",
                                          "quant_config.json",
                                          "quantize_config.json",
                                          NULL};
    const char *index =
        self->has_safetensors ? "model.safetensors.index.json" : "pytorch_model.bin.index.json";
    if (is_among(name, configs))
        return take_file(self, name, take_config, error);
    if (strcmp(name, index) == 0)
        return take_file(self, name, check_index, error);
    return holds_weights(self, name) ? take_file(self, name, take_weights, error) : MUSTER_OK;
}

/* In the order of their names, so that the label does not depend on the file system. */
static muster_status take_entries(folder *self, mst_error *error)
{
    struct dirent **entries;
    int count = scandirat(self->fd, ".", &entries, NULL, versionsort);
    if (count < 0)
        return cannot_read(error);
    muster_status status = MUSTER_OK;
    for (int i = 0; i < count; free(entries[i++]))
        if (status == MUSTER_OK)
            status = take_entry(self, entries[i]->d_name, error);
    free(entries);
    return status;
}

static muster_status add_folder(identity *self, const char *path, mst_error *error)
{
    folder files = {self, .fd = open(path, O_RDONLY | O_CLOEXEC | O_DIRECTORY)};
    if (files.fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return mst_fail(error, MUSTER_ERR_NOT_FOUND,
                        "it is no folder: give the one that holds config.json and the weights");
    if (files.fd < 0)
        return cannot_read(error);
    files.has_safetensors = faccessat(files.fd, "model.safetensors", F_OK, 0) == 0 ||
                            faccessat(files.fd, "model.safetensors.index.json", F_OK, 0) == 0;
    muster_status status = take_entries(&files, error);
    close(files.fd);
    mst_buffer_free(&files.chunk);
    if (status == MUSTER_OK && !self->has_weights)
        return mst_fail(error, MUSTER_ERR_NOT_FOUND,
                        "it holds no model's weights, such as model.safetensors");
    return status;
}

/* ---- The whole ------------------------------------------------------------------------------- */

static muster_status check(const muster_model_params *params, mst_error *error)
{
    if (params->name)
        MST_TRY(mst_name_check(params->name, "model's name", error));
    if (params->name && strlen(params->name) > LABEL_MAX)
        return mst_fail(error, MUSTER_ERR_LIMIT, "the model's name is longer than %d bytes",
                        LABEL_MAX);
    if (!params->weights && (params->weight_count || params->fetch))
        return mst_fail(error, MUSTER_ERR_INVALID, "the weights are NULL");
    if (params->weights && !params->weight_count)
        return mst_fail(error, MUSTER_ERR_INVALID, "there are no weights: their count is 0");
    return MUSTER_OK;
}

muster_status mst_model_id(const muster_model_params *params, char **id, mst_error *error)
{
    MST_TRY(check(params, error));
    identity self = {0};
    snprintf(self.label, sizeof self.label, "%s", params->name ? params->name : "");
    if (params->config)
        MST_TRY(add_given_config(&self, params->config, error));
    for (size_t i = 0; i < params->weight_count; i++)
        MST_TRY(add_weight(&self, params, i, error));
    if (params->path && add_folder(&self, params->path, error))
        return mst_error_within(error, "model %s", params->path);
    if (!self.has_config || !self.has_weights)
        return mst_fail(error, MUSTER_ERR_INVALID, "a model's id needs its %s",
                        self.has_weights ? "config: give one, or a folder with config.json"
                                         : "weights: give them, or their folder");
    mst_hash128 hash = mst_hash_wide(&self.sum, sizeof self.sum);
    mst_buffer text = {0};
    mst_put_text(&text, "%s-%016" PRIx64 "%016" PRIx64, *self.label ? self.label : "model",
                 hash.high, hash.low);
    return mst_buffer_hand_over(&text, id, error);
}
