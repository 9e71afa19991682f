#include "peer/board.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    WORDS = 4096
};

typedef struct mst_board_page {
    struct mst_board_page *next;
    mst_segment segment;
    uint32_t vacant_count;
    uint16_t vacant[WORDS];
} board_page;

static _Atomic uint64_t *words_of(const mst_segment *segment)
{
    return (_Atomic uint64_t *)(void *)segment->data;
}

static board_page *add_page(mst_board *board)
{
    mst_error error;
    board_page *page = malloc(sizeof *page);
    if (!page || mst_segment_create(&page->segment, WORDS * sizeof(uint64_t), false, &error)) {
        free(page);
        return NULL;
    }
    for (page->vacant_count = 0; page->vacant_count < WORDS; page->vacant_count++)
        page->vacant[page->vacant_count] = (uint16_t)page->vacant_count;
    page->next = board->pages;
    return board->pages = page;
}

mst_word mst_board_post(mst_board *board)
{
    board_page *page = board->pages;
    while (page && !page->vacant_count)
        page = page->next;
    if (!page && !(page = add_page(board)))
        return (mst_word){0};
    mst_word word = {.page = page->segment.key,
                     .index = page->vacant[--page->vacant_count],
                     .value = ++board->last_value};
    words_of(&page->segment)[word.index] = word.value;
    return word;
}

void mst_board_strike(mst_board *board, mst_word *word)
{
    for (board_page *page = board->pages; page; page = page->next) {
        if (page->segment.key.seal == word->page.seal) {
            words_of(&page->segment)[word->index] = 0;
            page->vacant[page->vacant_count++] = (uint16_t)word->index;
        }
    }
    /* Before whatever the application then writes to the blocks. */
    atomic_thread_fence(memory_order_seq_cst);
    *word = (mst_word){0};
}

void mst_board_free(mst_board *board)
{
    for (board_page *page; (page = board->pages); free(page)) {
        board->pages = page->next;
        mst_segment_close(&page->segment);
    }
}

bool mst_word_stands(const mst_word *word, const mst_segment *page)
{
    return word->index < page->key.size / sizeof(uint64_t) && mst_segment_sealed(page) &&
           words_of(page)[word->index] == word->value;
}
