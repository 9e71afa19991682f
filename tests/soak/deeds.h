/* A deed is one or two operations, and what they must leave in their blocks. All ranks of a team
 * draw the same deeds. */
#ifndef SOAK_DEEDS_H
#define SOAK_DEEDS_H

#include "soak/member.h"

typedef struct deed {
    deed_kind kind;
    uint64_t number, subject; /* in its generation; and for the board */
    uint64_t dice;
    size_t slot;
    int peer;

    /* The slot's blocks that it uses. */
    pool_kind pool;
    size_t count;
    uint64_t ids[SLOT_BLOCKS], salts[SLOT_BLOCKS];
    bool lands; /* its last operation writes them */

    muster_options options;
    muster_request *requests[2]; /* NULL once they have been judged */
    size_t request_count;
    int64_t due_ms;
    bool layered; /* and its last layer is still to be filled */
    uint64_t gathered[RANKS_MAX];
} deed;

/* Its number and slot are set. */
void deed_draw(deed *self);
void deed_start(deed *self);
void deed_finish_layers(deed *self);

#endif
