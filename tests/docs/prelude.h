/* What the manual's fragments of C take for granted. */
#include <muster.h>
#include <stdio.h>

enum {
    DONE
};

extern muster *worker;
extern muster_group *group;
extern muster_roster *roster;
extern muster_pool *pool;
extern muster_request *request, *offer, *connected;
extern const muster_view *view;
extern const muster_member *members;
extern muster_options options, layered;
extern muster_blocks blocks, own_blocks;
extern muster_move move;
extern const muster_key *keys;
extern const uint64_t *ids;
extern const char *my_step_as_json;
extern void *tensors[32], *stream;
extern size_t count;
extern uint32_t rank, layers;

void compute(uint32_t layer);
void launch_attention(void *on);
int train(muster_group *with, const muster_view *as, muster_roster *in);
