/* Streaming: layers travel as they are marked ready, and not before. */
#include "peer/pair.h"

enum {
    COMPUTED = 7 /* the salt of a layer's final bytes */
};

/* Computes the source's layers one by one. Each must land before the next is even marked. */
static void stream(const cache *source, muster_request *sending, const cache *destination,
                   muster_request *receiving)
{
    for (uint32_t layer = 0; layer < 4; layer++) {
        expect_status(muster_layers_wait(receiving, layer + 1, OPTIONS(.timeout_ms = 2)),
                      MUSTER_PENDING);
        expect(cache_has_tokens(destination, layer, 5 * 4, 8, destination->salt, 5 * 4));
        job_sync();
        cache_fill_layer(source, layer, COMPUTED);
        expect_ok(muster_layers_ready(sending, layer + 1, NULL));
        expect_ok(muster_layers_wait(receiving, layer + 1, NULL));
        expect(cache_has_tokens(destination, layer, 5 * 4, 8, COMPUTED, 1 * 4));
    }
    expect_ok(muster_wait(receiving, MUSTER_FOREVER));
    expect_good(sending);
    expect(cache_got_only(destination, MOVE(KV(1, 2), KV(5, 6)), COMPUTED));
}

static void through_an_offer(void)
{
    pair two = PAIR(.total_layers = 4, .total_heads = 12);
    muster_request *offer, *onboard;
    expect_ok(muster_offer(two.there->group, "t", &(muster_blocks)KV(1, 2), 1,
                           OPTIONS(.flags = MUSTER_LAYERED), &offer));
    expect_ok(muster_onboard(two.here->group, "there", MOVE(KV(1, 2), KV(5, 6)), 1,
                             OPTIONS(.ticket = "t", .flags = job.size % 2 ? 0 : MUSTER_VERIFY),
                             &onboard));
    stream(&two.theirs, offer, &two.ours, onboard);
}

static void through_an_offload(void)
{
    pair two = PAIR(.total_layers = 4, .total_heads = 12);
    muster_request *offer, *offload;
    expect_ok(muster_offer(two.there->group, "t", &(muster_blocks)KV(5, 6), 1,
                           OPTIONS(.flags = MUSTER_WRITABLE), &offer));
    expect_ok(muster_offload(two.here->group, "there", MOVE(KV(1, 2), KV(5, 6)), 1,
                             OPTIONS(.ticket = "t", .flags = MUSTER_LAYERED), &offload));
    stream(&two.ours, offload, &two.theirs, offer);
}

static void through_a_copy(void)
{
    side *team = side_open("team", 0, job.size);
    cache from = CACHE(team, 1, .name = "from"), to = PLAIN_CACHE(team, 2);
    muster_request *copy;
    expect_ok(muster_copy(team->group, MOVE(BLOCKS("from", 1, 2), KV(5, 6)), 1,
                          OPTIONS(.flags = MUSTER_LAYERED), &copy));
    stream(&from, copy, &to, copy);
}

/* Each rank counts layers from its own first. The later stage is computed first here. */
static void from_two_stages_into_one(void)
{
    side *there = side_open("there", 0, 2), *here = side_open("here", 1, 1);
    cache theirs = CACHE(there, 2, .total_layers = 5, .total_heads = 2, .heads = 2,
                         .first_layer = there->rank ? 2 : 0, .layers = there->rank ? 3 : 2);
    cache ours = CACHE(here, 1, .total_layers = 5, .total_heads = 2);
    side_connect(here, there);
    muster_request *offer, *onboard = NULL;
    expect_ok(muster_offer(there->group, "t", &(muster_blocks)KV(1), 1,
                           OPTIONS(.flags = MUSTER_LAYERED), &offer));
    if (here->group) {
        expect_ok(muster_onboard(here->group, "there", MOVE(KV(1), KV(0)), 1,
                                 OPTIONS(.ticket = "t"), &onboard));
        expect_ok(muster_layers_ready(offer, 1, NULL));
        expect_status(muster_layers_wait(onboard, 1, OPTIONS(.timeout_ms = 20)), MUSTER_PENDING);
    }
    job_sync();
    if (there->rank == 0)
        expect_ok(muster_layers_ready(offer, theirs.params.layers, NULL));
    if (here->group) {
        expect_ok(muster_layers_wait(onboard, 3, NULL));
        expect(cache_has_tokens(&ours, 2, 0, 4, 2, 4) && cache_has_tokens(&ours, 3, 0, 4, 1, 0));
        expect_ok(muster_layers_ready(offer, 3, NULL));
        expect_good(onboard);
        expect(cache_got_only(&ours, MOVE(KV(1), KV(0)), 2));
    }
    expect_good(offer);
}

static void a_canceled_offer_fails_the_reader_in_mid_stream(void)
{
    pair two = PLAIN_PAIR;
    muster_request *offer, *onboard;
    expect_ok(muster_offer(two.there->group, "t", &(muster_blocks)KV(1), 1,
                           OPTIONS(.flags = MUSTER_LAYERED), &offer));
    expect_ok(muster_onboard(two.here->group, "there", MOVE(KV(1), KV(0)), 1,
                             OPTIONS(.ticket = "t"), &onboard));
    expect_ok(muster_layers_ready(offer, 2, NULL));
    expect_ok(muster_layers_wait(onboard, 2, NULL));
    job_sync();
    if (two.there->rank == job.size - 1)
        muster_cancel(offer);
    expect_status(muster_layers_wait(onboard, 3, NULL), MUSTER_ERR_EXPIRED);
    expect(muster_request_prefix(onboard, 0) == 0);
    expect(cache_has_tokens(&two.ours, 2, 0, 4, two.ours.salt, 0));
    expect_end(offer, MUSTER_ERR_CANCELED, "canceled");
}

static void layer_calls_that_make_no_sense_say_so(void)
{
    pair two = PLAIN_PAIR;
    muster_request *offer, *offload;
    expect_ok(muster_offer(two.there->group, "t", &(muster_blocks)KV(1), 1, NULL, &offer));
    expect_status(muster_layers_ready(offer, 1, NULL), MUSTER_ERR_INVALID);
    expect_text(muster_error(), "without MUSTER_LAYERED");
    expect_status(muster_layers_wait(offer, 1, NULL), MUSTER_ERR_INVALID);
    expect_ok(muster_offload(two.here->group, "there", MOVE(KV(1), KV(2)), 1,
                             OPTIONS(.flags = MUSTER_LAYERED), &offload));
    expect_status(muster_layers_wait(offload, 1, NULL), MUSTER_ERR_INVALID);
    expect_text(muster_error(), "land at the peer");
    fails(MUSTER_ERR_INVALID, "MUSTER_LAYERED makes no sense", muster_onboard, two.here->group,
          "there", NULL, 0, OPTIONS(.flags = MUSTER_LAYERED));
}

const scene scenes[] = {
    SCENE(through_an_offer, 1, EACH_PATH),
    SCENE(through_an_offload, 1, EACH_PATH),
    SCENE(through_a_copy, 1, 0),
    SCENE(from_two_stages_into_one, 2, EACH_PATH | FIXED),
    SCENE(a_canceled_offer_fails_the_reader_in_mid_stream, 2, EACH_PATH | FIXED),
    SCENE(layer_calls_that_make_no_sense_say_so, 1, 0),
    {0},
};
