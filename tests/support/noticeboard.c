#include "support/noticeboard.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>

enum {
    NOTES = 16384,
    KEY_ROOM = 48,
    DATA_ROOM = 32 << 20
};

static struct {
    atomic_size_t count, used;
    struct {
        atomic_size_t end; /* of its data; 0 until it is whole */
        size_t start;
        char key[KEY_ROOM];
    } notes[NOTES];
    _Alignas(8) char data[DATA_ROOM];
} * board;

void noticeboard_attach(int id)
{
    if (board)
        shmdt(board);
    board = shmat(id, NULL, 0);
    if ((intptr_t)board == -1) {
        perror("cannot attach the noticeboard");
        exit(EXIT_FAILURE);
    }
}

int noticeboard_create(void)
{
    int id = shmget(IPC_PRIVATE, sizeof *board, IPC_CREAT | SHM_NORESERVE | 0600);
    noticeboard_attach(id);
    shmctl(id, IPC_RMID, NULL);
    return id;
}

void noticeboard_post(const char *key, const void *data, size_t size)
{
    size_t room = size / 8 * 8 + 8;
    size_t index = atomic_fetch_add(&board->count, 1), start = atomic_fetch_add(&board->used, room);
    if (index >= NOTES || start + room > DATA_ROOM || strlen(key) >= KEY_ROOM) {
        fprintf(stderr, "no room on the noticeboard for \"%s\"\n", key);
        exit(EXIT_FAILURE);
    }
    memcpy(board->notes[index].key, key, strlen(key) + 1);
    memcpy(board->data + start, data, size);
    board->notes[index].start = start;
    board->notes[index].end = start + room;
}

const void *noticeboard_find(const char *key)
{
    for (size_t i = 0; i < board->count && i < NOTES; i++)
        if (board->notes[i].end && strcmp(board->notes[i].key, key) == 0)
            return board->data + board->notes[i].start;
    return NULL;
}
