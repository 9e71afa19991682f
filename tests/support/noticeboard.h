/* Shared memory in which a test's processes leave notes for each other. It takes no lock, so a
 * process may be stopped or killed at any moment. */
#ifndef TESTS_NOTICEBOARD_H
#define TESTS_NOTICEBOARD_H

#include <stddef.h>

/* An empty board, in place of the last. Other processes inherit it, or attach to the id. */
int noticeboard_create(void);
void noticeboard_attach(int id);

void noticeboard_post(const char *key, const void *data, size_t size);
const void *noticeboard_find(const char *key); /* the earliest note under it, or NULL */

#endif
