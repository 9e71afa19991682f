/* A prompt's cache goes from one group to another, on whatever hosts mpirun has put them. */
#include <cJSON.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model_config.h"
#include "workload.h"

enum {
    PROMPT_TOKENS = 2048,
    ROOM = 2, /* prompts in a pool */
    ROUNDS = 3
};

static const uint32_t block_tokens[] = {256, 64, 16, 1};

/* One rank's end of a pool, for one size of block. */
typedef struct lane {
    muster_group *group;
    bool receives;
    char name[32];
    muster_pool_params shape;
    muster_pool *pool;
    bench_picks picks;
} lane;

/* Marks each cell at both ends, or checks that. The sender's blocks are numbered as they lie. */
static void visit_block(const lane *self, uint64_t block, uint64_t origin)
{
    const muster_pool_params *shape = &self->shape;
    for (uint32_t row = 0; row < shape->layers * shape->kv; row++) {
        for (uint32_t cell = 0; cell < shape->tokens * shape->heads; cell++) {
            uint32_t layer = row / shape->kv, token = cell / shape->heads,
                     head = cell % shape->heads;
            unsigned char *bytes =
                muster_pool_at(self->pool, block, layer, row % shape->kv, token, head);
            uint64_t seed = (((origin * shape->tokens + token) * shape->total_layers +
                              shape->first_layer + layer) *
                                 2 +
                             row % shape->kv) *
                                shape->total_heads +
                            shape->first_head + head;
            unsigned char mark = (unsigned char)(1 + bench_random(&seed) % 255);
            if (!self->receives)
                memset(bytes, mark, shape->head_bytes);
            else if (*bytes != mark || memcmp(bytes, bytes + 1, shape->head_bytes - 1) != 0)
                bench_fail("wrong bytes arrived in layer %u", shape->first_layer + layer);
        }
    }
}

static void open_lane(lane *self, muster *worker, uint32_t tokens, uint32_t prompt)
{
    snprintf(self->name, sizeof self->name, "blocks of %u token%s", tokens, tokens > 1 ? "s" : "");
    self->shape.size = sizeof self->shape;
    self->shape.name = self->name;
    self->shape.order = "LKBTH";
    self->shape.tokens = tokens;
    self->shape.blocks = ROOM * prompt / tokens;
    BENCH_MUST(muster_pool_create(worker, &self->shape, &self->pool));
    self->picks = bench_picks_create(&(bench_cache){.blocks = self->shape.blocks}, prompt / tokens);
    for (uint64_t block = 0; !self->receives && block < self->shape.blocks; block++)
        visit_block(self, block, block);
}

static double onboard_round(void *subject)
{
    lane *self = subject;
    double seconds = 0;
    bench_picks_draw(&self->picks);
    if (self->receives) {
        muster_move move = bench_move(&self->picks, self->name, self->name);
        muster_request *request;
        BENCH_MUST(
            muster_copy(self->group, NULL, 0, NULL, &request)); /* so that all start at once */
        bench_finish(request);
        double start = bench_now();
        BENCH_MUST(muster_onboard(self->group, "from", &move, 1, NULL, &request));
        bench_finish(request);
        seconds = bench_now() - start;
        for (size_t i = 0; i < self->picks.count; i++)
            visit_block(self, self->picks.to[i], self->picks.from[i]);
    }
    bench_rest();
    return seconds;
}

static const char *text_in(const cJSON *object, const char *name)
{
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItem(object, name));
    return text ? text : "";
}

/* How rank 0 reads the first sender that it deals with. */
static void explain(const lane *self, size_t index, char *note, size_t room)
{
    char *text;
    BENCH_MUST(muster_peer_info(self->group, "from", &text));
    cJSON *info = cJSON_Parse(text), *rank = cJSON_GetObjectItem(info, "ranks")->child;
    while (rank->next && strcmp(text_in(rank, "state"), "connected") != 0)
        rank = rank->next;
    const cJSON *pool = cJSON_GetArrayItem(cJSON_GetObjectItem(rank, "pools"), (int)index);
    const muster_pool_params *shape = &self->shape;
    snprintf(note, room, "pages of %.4g KiB; %s, with UCX on %s: %s",
             (double)(shape->tokens * shape->heads * shape->head_bytes) / 1024,
             text_in(pool, "path"), text_in(rank, "transport"), text_in(pool, "why"));
    cJSON_Delete(info);
    muster_free(text);
}

static muster_group *form_group(muster *worker, bool receives, int *rank)
{
    MPI_Comm side;
    muster_group *group;
    MPI_Comm_split(MPI_COMM_WORLD, receives, bench_rank(), &side);
    MPI_Comm_rank(side, rank);
    BENCH_MUST(muster_group_from_mpi(worker, side, receives ? "to" : "from", NULL, &group));
    MPI_Comm_free(&side);
    return group;
}

static void run(const bench_options *options)
{
    enum {
        LANES = BENCH_COUNT(block_tokens)
    };
    bench_split from = bench_split_parse(options->from), to = bench_split_parse(options->to);
    muster_pool_params model = bench_model_read(options->model);
    uint32_t prompt = options->quick ? block_tokens[0] : PROMPT_TOKENS;
    bool receives = (uint32_t)bench_rank() < to.tp * to.pp;
    muster *worker;
    int rank;
    BENCH_MUST(muster_open(NULL, &worker));
    muster_group *group = form_group(worker, receives, &rank);
    lane lanes[LANES];
    bench_case cases[LANES];
    double bytes = (double)prompt * model.total_layers * model.kv * model.total_heads *
                   (double)model.head_bytes;
    for (size_t i = 0; i < LANES; i++) {
        lanes[i] = (lane){group, receives,
                          .shape = bench_model_share(model, receives ? to : from, (uint32_t)rank)};
        open_lane(&lanes[i], worker, block_tokens[i], prompt);
        cases[i] = (bench_case){{lanes[i].name, .against = {i ? &cases[0].row : NULL}},
                                onboard_round,
                                &lanes[i],
                                bytes};
    }
    BENCH_MUST(muster_connect_mpi(group, MPI_COMM_WORLD, NULL));
    bench_race(options, cases, LANES, ROUNDS);

    bench_table(
        "%u tokens, %.0f MiB (%u layers, %u heads of %u bytes%s), from TP %u PP %u to TP %u PP %u",
        prompt, bytes / (1 << 20), model.total_layers, model.total_heads,
        (unsigned)model.head_bytes, model.kv == 1 ? ", MLA" : "", from.tp, from.pp, to.tp, to.pp);
    for (size_t i = 0; i < LANES; i++) {
        char note[256];
        if (bench_rank() == 0)
            explain(&lanes[i], i, note, sizeof note);
        cases[i].row.note = note;
        bench_report(&cases[i].row);
        bench_picks_free(&lanes[i].picks);
    }
    bench_rest();
    muster_close(worker);
}

static const char *lacks(const bench_options *options)
{
    static char lack[96];
    bench_split from = bench_split_parse(options->from), to = bench_split_parse(options->to);
    uint32_t ranks = from.tp * from.pp + to.tp * to.pp;
    snprintf(lack, sizeof lack, "needs %u ranks for those splits, and has %d", ranks, bench_size());
    return ranks == (uint32_t)bench_size() ? NULL : lack;
}

const bench_suite bench_model = {"model", "your model's cache, between any splits and hosts", lacks,
                                 run, .any_size = true};
