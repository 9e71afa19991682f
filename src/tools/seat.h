/* What launchers tell each other through their roster, and the variables that follow from it. */
#ifndef MUSTER_SEAT_H
#define MUSTER_SEAT_H

#include <muster.h>

enum {
    SEAT_ADDRESS_ROOM = 256,
    SEAT_JSON_ROOM = SEAT_ADDRESS_ROOM + 128
};

typedef struct seat {
    char address[SEAT_ADDRESS_ROOM];
    int port;     /* free on its host, in case it gets rank 0 */
    int restarts; /* after failures, as far as it knows */
    int failure;  /* its command's wait status, if that ended the last generation; or 0 */
} seat;

/* A host name or an IP address, which needs no quoting anywhere. NULL: this host's name. */
bool seat_set_address(seat *self, const char *address);

/* Returns a socket that keeps others off the port until it is closed; or -1. */
int seat_reserve_port(seat *self);

void seat_write(const seat *self, char json[SEAT_JSON_ROOM]);
bool seat_read(seat *self, const char *json);

/* For keeper_start. `seats` is by rank. Returns the size, or 0 if `room` is too small. */
size_t seat_variables(const seat *seats, const muster_view *view, char *variables, size_t room);

#endif
