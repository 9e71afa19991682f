/* Who has which rank in one generation of a roster, and the rules that lead from one lineup to the
 * next. Pure: no I/O. */
#ifndef MST_LINEUP_H
#define MST_LINEUP_H

#include "base/json.h"
#include "base/map.h"

/* A member is known by `since`, the revision that created its key. One that joins again under the
 * same id is another member. */
typedef struct mst_lineup {
    uint64_t generation;
    int count;
    muster_member *members; /* by rank */
    const char **joined, **left;

    mst_map_node *seats; /* by rank; the key is `since` */
    mst_map by_since;
    cJSON *json; /* owns the strings */
    unsigned references;
} mst_lineup;

/* CORRUPT if `text` is not what mst_put_lineup writes. */
muster_status mst_lineup_parse(const char *text, size_t size, mst_lineup **lineup,
                               mst_error *error);
mst_lineup *mst_lineup_hold(mst_lineup *lineup);
void mst_lineup_release(mst_lineup *lineup); /* takes NULL */

int mst_lineup_rank(const mst_lineup *lineup, int64_t since); /* or -1; takes NULL */

typedef struct mst_candidate {
    const char *id;
    int64_t since;
    int previous_rank, preferred_rank; /* or -1 */
    mst_reader data;
} mst_candidate;

/* Puts the lineup that follows `before`, which may be NULL. The first `size` candidates get ranks,
 * once they are sorted here: survivors by rank, then the others by age. */
void mst_put_lineup(mst_buffer *json, uint64_t generation, const mst_lineup *before,
                    mst_candidate *candidates, int count, int size);

#endif
