/* muster checkpoint export: a load, on one rank, into the mapped files of a model folder. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "checkpoint/dtypes.h"
#include "cmd/checkpoint_json.h"
#include "cmd/config_dtype.h"
#include "cmd/model_folder.h"
#include "util/size.h"

enum {
    DIMS_MAX = 8,
    POLL_MS = 100
};

typedef struct exporter {
    const char *name, *state, *dtype, *config;
    char *prefix;
    uint64_t shard_bytes;
    store_scan store;
    model_folder folder;

    cJSON *about;
    muster_array *arrays;
    uint64_t (*shapes)[DIMS_MAX];
    size_t count;
    uint64_t bytes; /* to read */
} exporter;

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
    (void)number;
    interrupted = true;
}

static bool is_castable(const char *dtype)
{
    return !strcmp(dtype, "float32") || !strcmp(dtype, "bfloat16") || !strcmp(dtype, "float16");
}

/* The castable dtype that the text spells, as the Python package reads it; or NULL. */
static const char *dtype_spelled(const char *text)
{
    static const char torch[] = "torch.";
    static const struct {
        const char *spelling, *dtype;
    } known[] = {{"float32", "float32"}, {"fp32", "float32"},    {"bfloat16", "bfloat16"},
                 {"bf16", "bfloat16"},   {"float16", "float16"}, {"fp16", "float16"},
                 {"half", "float16"}};
    text += strspn(text, " ");
    text += strncasecmp(text, torch, strlen(torch)) == 0 ? strlen(torch) : 0;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        size_t length = strlen(known[i].spelling);
        if (strncasecmp(text, known[i].spelling, length) == 0 &&
            !text[length + strspn(text + length, " ")])
            return known[i].dtype;
    }
    return NULL;
}

/* A prefix is whole parts of a name, so "model" leaves out "model_ema". To free; or NULL. */
static char *with_separator(const char *prefix)
{
    char *whole;
    bool ended = !*prefix || strchr("./", prefix[strlen(prefix) - 1]);
    return asprintf(&whole, "%s%s", prefix, ended ? "" : ".") < 0 ? NULL : whole;
}

static const cJSON *find_state(exporter *self)
{
    const cJSON *first = json_first(self->about, "states");
    for (const cJSON *each = first; each; each = each->next)
        if ((!self->state && !first->next) ||
            strcmp(json_text(each, "name"), self->state ? self->state : "model") == 0) {
            self->state = json_text(each, "name");
            return each;
        }
    command_fail(MUSTER_ERR_NOT_FOUND,
                 "the checkpoint has no state \"%s\": give --state one that `muster checkpoint "
                 "show` lists",
                 self->state ? self->state : "model");
    return NULL;
}

static int add_array(exporter *self, const cJSON *about)
{
    uint64_t *shape = self->shapes[self->count], bytes = json_number(about, "element_bytes");
    muster_array *array = &self->arrays[self->count++];
    *array = (muster_array){json_text(about, "name"), json_text(about, "dtype"), (uint32_t)bytes,
                            .shape = shape};
    for (const cJSON *size = json_first(about, "shape"); size; size = size->next)
        bytes *= shape[array->dims++] = (uint64_t)size->valuedouble;
    self->bytes += bytes;
    if (!mst_dtype_of_ours(array->dtype, array->element_bytes))
        return command_fail(MUSTER_ERR_UNSUPPORTED, "array \"%s\" is %s, which safetensors lacks",
                            array->name, array->dtype);
    if (strcmp(array->name + strlen(self->prefix), "__metadata__") == 0)
        return command_fail(MUSTER_ERR_UNSUPPORTED, "safetensors keeps the name of array \"%s\"",
                            array->name);
    if (self->dtype && is_castable(array->dtype)) {
        array->dtype = self->dtype;
        array->element_bytes = strcmp(self->dtype, "float32") ? 2 : 4;
    }
    return EXIT_SUCCESS;
}

static int choose_arrays(exporter *self)
{
    const cJSON *state = find_state(self);
    if (!state)
        return EXIT_FAILURE;
    size_t room = (size_t)cJSON_GetArraySize(cJSON_GetObjectItem(state, "arrays")) + 1;
    self->arrays = calloc(room, sizeof *self->arrays);
    self->shapes = calloc(room, sizeof *self->shapes);
    if (!self->arrays || !self->shapes)
        return command_fail(MUSTER_ERR_RESOURCE, "out of memory");
    for (const cJSON *each = json_first(state, "arrays"); each; each = each->next)
        if (strncmp(json_text(each, "name"), self->prefix, strlen(self->prefix)) == 0 &&
            add_array(self, each))
            return EXIT_FAILURE;
    if (!self->count)
        return command_fail(MUSTER_ERR_NOT_FOUND,
                            "state \"%s\" has no array whose name starts with \"%s\"", self->state,
                            self->prefix);
    return EXIT_SUCCESS;
}

static muster_status await_load(exporter *self, muster_request *request)
{
    read_progress progress = {self->store.worker, "exporting", .total = self->bytes};
    read_progress_start(&progress);
    muster_status status;
    while ((status = muster_wait(request, POLL_MS)) == MUSTER_PENDING)
        if (interrupted)
            muster_cancel(request);
    read_progress_stop(&progress);
    return status;
}

/* All files are filled by one load, so they are of one save. */
static int load(exporter *self)
{
    const muster_state_params params = {sizeof params, self->state, self->arrays,
                                        .count = self->count};
    const muster_options options = {sizeof options, .flags = MUSTER_PARTIAL | MUSTER_CAST};
    muster_group *group;
    muster_pool *state = NULL;
    muster_request *request = NULL;
    muster_status status;
    if (!(status = muster_group_self(self->store.worker, "export", &group)) &&
        !(status = muster_state_create(self->store.worker, &params, &state)) &&
        !(status = muster_load(group, STORE_SCAN_STORE, json_text(self->about, "name"),
                               &(muster_blocks){.pool = self->state}, 1, &options, &request)))
        status = await_load(self, request);
    int result = status ? store_scan_fail(status) : EXIT_SUCCESS;
    muster_request_free(request);
    muster_pool_destroy(state);
    return result;
}

static int export_to_folder(exporter *self, const char *url)
{
    if (store_scan_connect(&self->store, url, false) ||
        !(self->about = checkpoint_described(&self->store, self->name)) || choose_arrays(self))
        return EXIT_FAILURE;
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    if (model_folder_open(&self->folder) ||
        (self->config && model_folder_copy_from(&self->folder, self->config,
                                                config_dtype_of(self->arrays, self->count))) ||
        model_folder_lay_out(&self->folder, self->arrays, self->count, strlen(self->prefix),
                             self->shard_bytes) ||
        load(self) || model_folder_publish(&self->folder))
        return EXIT_FAILURE;
    printf("exported %zu tensors of \"%s\" to %s\n", self->count, json_text(self->about, "name"),
           self->folder.place.path);
    if (!self->config)
        puts("transformers also needs the model's config.json there: --config copies it");
    return command_finish(MUSTER_OK);
}

static int run(const command *command_self, char **arguments)
{
    exporter self = {0};
    const char *url = NULL, *prefix = "", *dtype = NULL, *shard_size = "5G";
    const command_option options[] = {
        URL_OPTION(&url),
        NAME_OPTION(&self.name),
        {"to", OPTION_TEXT, &self.folder.place.path, "FOLDER", "a new or empty folder",
         .required = true},
        {"config", OPTION_TEXT, &self.config, "FOLDER",
         .help = "a model's folder, whose config, tokenizer and so on are copied"},
        {"state", OPTION_TEXT, &self.state, "NAME", .help = "default: the only one, or \"model\""},
        {"prefix", OPTION_TEXT, &prefix, "TEXT",
         .help = "only the arrays named TEXT.*, and without that start"},
        {"dtype", OPTION_TEXT, &dtype, "DTYPE",
         .help = "cast to float32, bfloat16 or float16, from any of those"},
        {"shard-size", OPTION_TEXT, &shard_size, "SIZE", .help = "of each file (default 5G)"},
        {0},
    };
    command_parse(command_self, arguments, options);
    if (dtype && !(self.dtype = dtype_spelled(dtype)))
        return command_misuse(command_self,
                              "--dtype is \"%s\": expected float32, bfloat16 or float16", dtype);
    if (!mst_size_parse(shard_size, &self.shard_bytes))
        return command_misuse(command_self, "--shard-size is \"%s\": expected a size, such as 5G",
                              shard_size);
    if (!(self.prefix = with_separator(prefix)))
        return command_fail(MUSTER_ERR_RESOURCE, "out of memory");
    int result = export_to_folder(&self, url);
    store_scan_close(&self.store);
    model_folder_close(&self.folder);
    cJSON_Delete(self.about);
    free(self.prefix);
    free(self.arrays);
    free(self.shapes);
    return result;
}

const command checkpoint_export_command = {
    "checkpoint export", "write a checkpoint's model as a Hugging Face folder",
    "Puts a state's arrays together, whatever split saved them, and writes them as safetensors "
    "files\n"
    "that transformers loads. The folder appears once all is checked and on the disk.\n",
    run};
