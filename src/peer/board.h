/* Words in shared memory, one for each loan. A mapping outlives its owner's wishes, so a reader on
 * the same host looks at the word after its last byte, and need not wake the owner to ask. */
#ifndef MST_BOARD_H
#define MST_BOARD_H

#include "base/segment.h"

typedef struct mst_word {
    mst_segment_key page; /* no seal: there is no word */
    uint32_t index;
    uint64_t value;
} mst_word;

/* A zeroed board is empty. */
typedef struct mst_board {
    struct mst_board_page *pages;
    uint64_t last_value;
} mst_board;

/* Without shared memory there is no word, and readers take another path. */
mst_word mst_board_post(mst_board *board);
void mst_board_strike(mst_board *board, mst_word *word);
void mst_board_free(mst_board *board);

/* Whether it was not struck yet, as of after every read made so far. `page` maps the word's. */
bool mst_word_stands(const mst_word *word, const mst_segment *page);

#endif
