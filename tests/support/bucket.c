#include "support/bucket.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/job.h"
#include "support/proxy.h"
#include "util/buffer.h"
#include "util/clock.h"

enum {
    OBJECTS_MAX = 256,
    PATH_ROOM = 512
};

struct bucket bucket;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object {
    char path[PATH_ROOM];
    mst_buffer bytes;
} objects[OBJECTS_MAX];
static struct {
    bucket_fault fault;
    const char *words;
    int count;
} script;
static int in_hand;

typedef struct exchange {
    int fd;
    char head[sizeof bucket.last_head], method[8], path[PATH_ROOM];
    mst_buffer body, reply;
} exchange;

static exchange late;

void bucket_fail(bucket_fault fault, const char *words, int count)
{
    pthread_mutex_lock(&lock);
    script.fault = fault;
    script.words = words;
    script.count = count;
    pthread_mutex_unlock(&lock);
}

int bucket_faults_left(void)
{
    pthread_mutex_lock(&lock);
    int count = script.count;
    pthread_mutex_unlock(&lock);
    return count;
}

static bool read_request(exchange *self)
{
    size_t size = 0;
    while (size < 4 || memcmp(self->head + size - 4, "\r\n\r\n", 4) != 0)
        if (size + 1 == sizeof self->head || read(self->fd, &self->head[size++], 1) != 1)
            return false;
    self->head[size] = '\0';
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    if (strcasestr(self->head, "\nExpect: 100"))
        send(self->fd, go_on, strlen(go_on), MSG_NOSIGNAL);
    const char *length = strcasestr(self->head, "\nContent-Length:");
    size = length ? strtoul(strchr(length, ':') + 1, NULL, 10) : 0;
    mst_buffer_clear(&self->body);
    void *body = mst_buffer_extend(&self->body, size);
    return sscanf(self->head, "%7s %511s", self->method, self->path) == 2 &&
           (!size || recv(self->fd, body, size, MSG_WAITALL) == (ssize_t)size);
}

static void answer(exchange *self, int code, const char *body, size_t size)
{
    mst_put_text(&self->reply, "HTTP/1.1 %d X\r\nContent-Length: %zu\r\n", code, size);
    if (code == BUCKET_REDIRECTS)
        mst_put_text(&self->reply, "Location: http://127.0.0.1:%d/elsewhere\r\n", bucket.port);
    mst_put_text(&self->reply, "\r\n");
    mst_put(&self->reply, body, strcmp(self->method, "HEAD") == 0 ? 0 : size);
}

static void refuse(exchange *self, int code)
{
    char body[256];
    const char *name = code == 400   ? "ExpiredToken"
                       : code == 403 ? "AccessDenied"
                       : code == 404 ? "NoSuchKey"
                       : code == 307 ? "TemporaryRedirect"
                       : code == 500 ? "InternalError"
                                     : "SlowDown";
    int size = snprintf(body, sizeof body,
                        "<Error><Code>%s</Code><Message>it&apos;s\nso</Message></Error>", name);
    answer(self, code, body, (size_t)size);
}

static void issue_keys(exchange *self, bool as_sts)
{
    char expiry[32], body[512];
    struct tm parts;
    mst_time end =
        mst_time_on(CLOCK_REALTIME) + (bucket.lifetime_ms ? bucket.lifetime_ms : 3600000) * MST_MS;
    strftime(expiry, sizeof expiry, "%FT%T", gmtime_r(&(time_t){end / MST_SECOND}, &parts));
    int number = bucket.issued + 1;
    int size = snprintf(
        body, sizeof body,
        as_sts ? "<R xmlns='x'><Credentials><AccessKeyId>KEY%d</AccessKeyId><SecretAccessKey>secret"
                 "</SecretAccessKey><SessionToken>\n  t&amp;%d\n</SessionToken><Expiration>%s.%03dZ"
                 "</Expiration></Credentials></R>"
               : "{\"AccessKeyId\":\"KEY%d\",\"SecretAccessKey\":\"secret\",\"Token\":\"t&%d\","
                 "\"Expiration\":\"%s.%03dZ\"}",
        number, number, expiry, (int)(end % MST_SECOND / MST_MS));
    snprintf(bucket.last_issue, sizeof bucket.last_issue, "%s%.*s", self->head,
             (int)self->body.size, self->body.data);
    bucket.issued = number;
    answer(self, 200, body, (size_t)size);
}

static void obey(exchange *self)
{
    static const char listing[] = "<ListBucketResult></ListBucketResult>";
    struct object *found = objects;
    while (found->path[0] && strcmp(found->path, self->path) != 0)
        expect(++found < objects + OBJECTS_MAX);
    if (strcmp(self->path, "/sts/") == 0 || strcmp(self->path, "/agent") == 0) {
        issue_keys(self, self->path[1] == 's');
    } else if (strchr(self->path, '?')) {
        answer(self, 200, listing, strlen(listing));
    } else if (strcmp(self->method, "PUT") == 0 || strcmp(self->method, "DELETE") == 0) {
        memcpy(found->path, self->path, sizeof found->path);
        mst_buffer_clear(&found->bytes);
        mst_put(&found->bytes, self->body.data, self->body.size);
        answer(self, 200, "", 0);
    } else if (found->bytes.size) {
        answer(self, 200, found->bytes.data, found->bytes.size);
    } else {
        refuse(self, 404);
    }
}

static void delegate(exchange *self)
{
    mst_buffer headers = {0}, body = {0};
    int code = bucket.serve(self->head, &self->body, &headers, &body);
    mst_put_text(&self->reply, "HTTP/1.1 %d X\r\nContent-Length: %zu\r\n%s\r\n", code, body.size,
                 headers.size ? headers.data : "");
    mst_put(&self->reply, body.data, body.size);
    mst_buffer_free(&headers);
    mst_buffer_free(&body);
}

static void put_off(exchange *self)
{
    mst_buffer_free(&late.body);
    late = *self;
    late.reply = self->body = (mst_buffer){0};
}

void bucket_catch_up(void)
{
    pthread_mutex_lock(&lock);
    (bucket.serve ? delegate : obey)(&late);
    mst_buffer_free(&late.reply);
    pthread_mutex_unlock(&lock);
}

static bool matches(const char *head, const char *words)
{
    return *words == '*' ? strstr(head, words + 1) != NULL : !strncmp(head, words, strlen(words));
}

static bucket_fault decide(exchange *self)
{
    pthread_mutex_lock(&lock);
    bucket.requests++;
    if (++in_hand > bucket.at_once)
        bucket.at_once = in_hand;
    memcpy(bucket.last_head, self->head, sizeof self->head);
    bool fails = script.count > 0 && matches(self->head, script.words);
    script.count -= fails;
    bucket_fault fault = fails ? script.fault : 0;
    mst_buffer_clear(&self->reply);
    if (fault >= BUCKET_REDIRECTS)
        refuse(self, fault);
    else if (fault == BUCKET_IS_A_WEB_SERVER)
        answer(self, 200, "<html>", 6);
    else if (!fault || fault == BUCKET_CUTS_SHORT)
        (bucket.serve ? delegate : obey)(self);
    else if (fault == BUCKET_IS_LATE)
        put_off(self);
    pthread_mutex_unlock(&lock);
    job_nap(bucket.delay_ms);
    pthread_mutex_lock(&lock);
    in_hand--;
    pthread_mutex_unlock(&lock);
    return fault == BUCKET_IS_LATE ? BUCKET_HANGS_UP : fault;
}

static void *serve(void *argument)
{
    exchange *self = argument;
    for (bucket_fault fault = 0;
         fault != BUCKET_CUTS_SHORT && fault != BUCKET_HANGS_UP && read_request(self);) {
        fault = decide(self);
        send(self->fd, self->reply.data, self->reply.size / (fault == BUCKET_CUTS_SHORT ? 2 : 1),
             MSG_NOSIGNAL);
    }
    close(self->fd);
    mst_buffer_free(&self->body);
    mst_buffer_free(&self->reply);
    free(self);
    return NULL;
}

static void start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    expect(pthread_create(&thread, NULL, run, argument) == 0 && pthread_detach(thread) == 0);
}

static void *accept_all(void *listener)
{
    for (int fd; (fd = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        exchange *fresh = calloc(1, sizeof *fresh);
        expect(fresh);
        fresh->fd = fd;
        bucket.connections++;
        start_thread(serve, fresh);
    }
    return NULL;
}

void bucket_start(void)
{
    static int listener;
    listener = reserve_port(&bucket.port);
    expect(listen(listener, 64) == 0);
    start_thread(accept_all, &listener);
}
