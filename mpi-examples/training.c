#include "training.h"

#include <stdlib.h>
#include <string.h>

void add_pool(muster *worker, const char *name, uint64_t slots, void *memory)
{
    muster_pool_params params = {.size = sizeof params,
                                 .name = name,
                                 .blocks = slots,
                                 .head_bytes = sizeof(state),
                                 .bases = memory ? &memory : NULL,
                                 .base_count = memory ? 1 : 0};
    muster_pool *pool;
    MUST(muster_pool_create(worker, &params, &pool));
}

static float target(int weight, int shard)
{
    return (float)((weight + shard) % 7 + shard);
}

muster_status take_step(muster_group *group, state *live, int shard, double *loss)
{
    int size = muster_group_size(group);
    double own = 0, *losses = calloc((size_t)size, sizeof *losses);
    require(losses, "out of memory");
    for (int i = 0; i < WEIGHTS; i++) {
        double miss = target(i, shard) - live->weights[i];
        own += miss * miss / WEIGHTS;
    }
    muster_request *request;
    muster_status status =
        outcome(muster_allgather(group, &own, losses, sizeof own, NULL, &request), &request);
    *loss = 0;
    for (int rank = 0; rank < size; rank++)
        *loss = losses[rank] > *loss ? losses[rank] : *loss;
    free(losses);
    if (status != MUSTER_OK)
        return status;

    float rate = (float)(0.05 + 0.05 / (1 + *loss));
    for (int i = 0; i < WEIGHTS; i++)
        live->weights[i] += rate * (target(i, shard) - live->weights[i]);
    live->step++;
    return MUSTER_OK;
}

uint64_t digest_of(const state *live)
{
    uint64_t digest = (uint64_t)live->step;
    for (int i = 0; i < WEIGHTS; i++) {
        uint32_t bits;
        memcpy(&bits, &live->weights[i], sizeof bits);
        digest = (digest ^ bits) * 0x100000001b3U;
    }
    return digest;
}

muster_status outcome(muster_status call, muster_request **request)
{
    if (call != MUSTER_OK)
        return call;
    muster_status status = muster_wait(*request, MUSTER_FOREVER);
    muster_request_free(*request);
    return status;
}

muster_status fetch(muster_group *group, int holder, const char *from, uint64_t from_slot,
                    const char *to, uint64_t to_slot)
{
    muster_move move = {.from = {from, &from_slot, .count = 1}, .to = {to, &to_slot, .count = 1}};
    muster_options options = {
        .size = sizeof options, .flags = MUSTER_PEER_RANK, .peer_rank = holder < 0 ? 0 : holder};
    muster_request *request;
    return outcome(muster_onboard(group, "trainers", &move, holder >= 0, &options, &request),
                   &request);
}
