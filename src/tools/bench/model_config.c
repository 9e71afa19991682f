#include "model_config.h"

#include <cJSON.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    CONFIG_MAX = 1 << 20,
    NUMBER_MAX = 1 << 20
};

static bool take_factor(const char **text, bench_split *split, bool first)
{
    uint32_t *factor = first ? &split->tp : &split->pp;
    *text += strspn(*text, first ? " " : " ,xX*");
    if (strncasecmp(*text, "tp", 2) == 0 || strncasecmp(*text, "pp", 2) == 0) {
        factor = strchr("tT", **text) ? &split->tp : &split->pp;
        *text += 2 + strspn(*text + 2, " =");
    }
    char *end;
    long value = strtol(*text, &end, 10);
    *text = end + strspn(end, " ");
    bool fresh = !*factor;
    *factor = (uint32_t)value;
    return fresh && value > 0 && value < 1 << 15;
}

bench_split bench_split_parse(const char *text)
{
    bench_split split = {0};
    const char *rest = text;
    if (text && !(take_factor(&rest, &split, true) &&
                  (!*rest || take_factor(&rest, &split, false)) && !*rest))
        bench_fail("the split is \"%s\": expected TP or TPxPP, such as 4 or 4x2", text);
    return (bench_split){split.tp ? split.tp : 1, split.pp ? split.pp : 1};
}

/* Python writes some numbers that are not JSON. An empty list takes their place. */
static void blank_out(char *text, const char *word)
{
    while ((text = strstr(text, word))) {
        memset(text, ' ', strlen(word));
        text[0] = '[';
        text[1] = ']';
    }
}

/* A model's folder will do. */
static cJSON *read_config(const char *path)
{
    char *text = bench_alloc(CONFIG_MAX + 1, 1);
    struct stat about;
    snprintf(text, CONFIG_MAX, "%s%s", path,
             !stat(path, &about) && S_ISDIR(about.st_mode) ? "/config.json" : "");
    FILE *file = fopen(text, "re");
    if (!file)
        bench_fail("cannot read %s: %s", text, strerror(errno));
    text[fread(text, 1, CONFIG_MAX, file)] = '\0';
    fclose(file);
    blank_out(text, "-Infinity");
    blank_out(text, "Infinity");
    blank_out(text, "NaN");
    cJSON *config = cJSON_Parse(text + (strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0));
    free(text);
    if (!cJSON_IsObject(config))
        bench_fail("%s is not a JSON object in UTF-8", path);
    return config;
}

/* The first of the names that the config has; or 0. */
static uint32_t number_in(const cJSON *config, const char *const *names)
{
    for (; *names; names++) {
        const cJSON *item = cJSON_GetObjectItem(config, *names);
        if (!item || cJSON_IsNull(item))
            continue;
        if (!cJSON_IsNumber(item) || item->valuedouble != item->valueint || item->valueint < 0 ||
            item->valueint > NUMBER_MAX)
            bench_fail("the model's %s is not a whole number of a sane size", *names);
        return (uint32_t)item->valueint;
    }
    return 0;
}

#define NUMBER_IN(config, ...) number_in(config, (const char *const[]){__VA_ARGS__, NULL})

static uint64_t element_bytes(const cJSON *config, uint64_t otherwise)
{
    const char *type = cJSON_GetStringValue(cJSON_GetObjectItem(config, "torch_dtype"));
    type = type ? type : cJSON_GetStringValue(cJSON_GetObjectItem(config, "dtype"));
    return !type ? otherwise : strstr(type, "32") ? 4 : strstr(type, "float8") ? 1 : 2;
}

static muster_pool_params shape_of(const cJSON *whole)
{
    const cJSON *text = cJSON_GetObjectItem(whole, "text_config"),
                *config = cJSON_IsObject(text) ? text : whole;
    uint64_t element = element_bytes(config, element_bytes(whole, 2));
    uint32_t layers = NUMBER_IN(config, "num_hidden_layers", "n_layer", "num_layers");
    uint32_t queries = NUMBER_IN(config, "num_attention_heads", "n_head");
    uint32_t latent = NUMBER_IN(config, "kv_lora_rank"),
             size = NUMBER_IN(config, "head_dim", "kv_channels");
    uint32_t heads =
        NUMBER_IN(config, "num_key_value_heads", "num_kv_heads", "multi_query_group_num");
    if (!size && queries)
        size = NUMBER_IN(config, "hidden_size", "n_embd") / queries;
    if (!layers || !queries || !(latent || size))
        bench_fail("the model's config lacks %s", !layers    ? "num_hidden_layers"
                                                  : !queries ? "num_attention_heads"
                                                             : "hidden_size");
    if (latent)
        return (muster_pool_params){.total_layers = layers,
                                    .total_heads = 1,
                                    .kv = 1,
                                    .head_bytes =
                                        (latent + NUMBER_IN(config, "qk_rope_head_dim")) * element};
    bool one_head = cJSON_IsTrue(cJSON_GetObjectItem(config, "multi_query")) &&
                    !cJSON_IsTrue(cJSON_GetObjectItem(config, "new_decoder_architecture"));
    return (muster_pool_params){.total_layers = layers,
                                .total_heads = one_head ? 1
                                               : heads  ? heads
                                                        : queries,
                                .kv = 2,
                                .head_bytes = size * element};
}

muster_pool_params bench_model_read(const char *path)
{
    muster_pool_params model = {.total_layers = 32, .total_heads = 8, .kv = 2, .head_bytes = 256};
    if (path && bench_rank() == 0) {
        cJSON *config = read_config(path);
        model = shape_of(config);
        cJSON_Delete(config);
    }
    MPI_Bcast(&model, sizeof model, MPI_BYTE, 0, MPI_COMM_WORLD);
    return model;
}

muster_pool_params bench_model_share(muster_pool_params model, bench_split split, uint32_t rank)
{
    uint32_t stage = rank / split.tp, shard = rank % split.tp;
    if (split.pp > model.total_layers)
        bench_fail("%u stages are more than the model's %u layers", split.pp, model.total_layers);
    model.first_layer = stage * model.total_layers / split.pp;
    model.layers = (stage + 1) * model.total_layers / split.pp - model.first_layer;
    model.first_head = shard * model.total_heads / split.tp;
    model.heads = (shard + 1) * model.total_heads / split.tp - model.first_head;
    model.heads += !model.heads; /* with more ranks than heads, some are replicas */
    return model;
}
