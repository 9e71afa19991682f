#include "tools/seat.h"

#include <cJSON.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define ADDRESS_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:%"

static bool take_address(seat *self, const char *text, size_t length)
{
    if (!length || length >= sizeof self->address || strspn(text, ADDRESS_LETTERS) != length)
        return false;
    memcpy(self->address, text, length);
    self->address[length] = '\0';
    return true;
}

bool seat_set_address(seat *self, const char *address)
{
    char host[SEAT_ADDRESS_ROOM] = "";
    if (!address)
        gethostname(host, sizeof host - 1);
    const char *text = address ? address + strspn(address, " [") : host;
    size_t length = strcspn(text, " ]\r\n");
    return !text[length + strspn(text + length, " ]\r\n")] && take_address(self, text, length);
}

/* An IPv6 socket holds the port for IPv4 too. It never listens. */
int seat_reserve_port(seat *self)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } place;
    static const sa_family_t families[] = {AF_INET6, AF_INET};
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        socklen_t size = sizeof place;
        memset(&place, 0, sizeof place);
        place.any.sa_family = families[i];
        int holder = socket(families[i], SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (holder < 0)
            continue;
        if (bind(holder, &place.any, size) == 0 && getsockname(holder, &place.any, &size) == 0) {
            self->port = ntohs(families[i] == AF_INET ? place.four.sin_port : place.six.sin6_port);
            return holder;
        }
        close(holder);
    }
    return -1;
}

void seat_write(const seat *self, char json[SEAT_JSON_ROOM])
{
    snprintf(json, SEAT_JSON_ROOM,
             "{\"address\":\"%s\",\"port\":%d,\"restarts\":%d,\"failure\":%d}", self->address,
             self->port, self->restarts, self->failure);
}

static bool read_number(const cJSON *object, const char *name, int *number)
{
    const cJSON *found = cJSON_GetObjectItem(object, name);
    *number = cJSON_IsNumber(found) ? found->valueint : 0;
    return cJSON_IsNumber(found);
}

bool seat_read(seat *self, const char *json)
{
    cJSON *object = cJSON_Parse(json);
    const char *address = cJSON_GetStringValue(cJSON_GetObjectItem(object, "address"));
    bool valid = address && take_address(self, address, strlen(address)) &&
                 read_number(object, "port", &self->port) &&
                 read_number(object, "restarts", &self->restarts) &&
                 read_number(object, "failure", &self->failure);
    cJSON_Delete(object);
    return valid;
}

/* As mpirun's --host takes them: "a:8,b:8", in the order of each host's first rank. */
static void put_hosts(FILE *stream, const seat *seats, int count)
{
    fprintf(stream, "MUSTER_HOSTS=");
    for (int rank = 0; rank < count; rank++) {
        int first = 0, slots = 0;
        while (strcmp(seats[first].address, seats[rank].address) != 0)
            first++;
        for (int other = rank; first == rank && other < count; other++)
            slots += strcmp(seats[other].address, seats[rank].address) == 0;
        if (slots)
            fprintf(stream, "%s%s:%d", rank ? "," : "", seats[rank].address, slots);
    }
    fputc('\0', stream);
}

size_t seat_variables(const seat *seats, const muster_view *view, char *variables, size_t room)
{
    int local_rank = 0, local_size = 0;
    for (int rank = 0; rank < view->count; rank++) {
        bool local = strcmp(seats[rank].address, seats[view->rank].address) == 0;
        local_size += local;
        local_rank += local && rank < view->rank;
    }
    FILE *stream = fmemopen(variables, room, "w");
    if (!stream)
        return 0;
    fprintf(stream, "RANK=%d%cWORLD_SIZE=%d%c", view->rank, 0, view->count, 0);
    fprintf(stream, "LOCAL_RANK=%d%cLOCAL_WORLD_SIZE=%d%c", local_rank, 0, local_size, 0);
    fprintf(stream, "MASTER_ADDR=%s%cMASTER_PORT=%d%c", seats->address, 0, seats->port, 0);
    fprintf(stream, "MUSTER_GENERATION=%" PRIu64 "%c", view->generation, 0);
    put_hosts(stream, seats, view->count);
    long size = fflush(stream) == 0 && !ferror(stream) ? ftell(stream) : 0;
    fclose(stream);
    return size > 0 && (size_t)size < room ? (size_t)size : 0;
}
