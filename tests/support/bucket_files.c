#include "support/bucket_files.h"

#include <inttypes.h>
#include <stdlib.h>

#include "store/query.h"
#include "support/job.h"
#include "util/hash.h"

enum {
    FILES_MAX = 64,
    PARTS_MAX = 8,
    KEY_ROOM = 512,
    ETAG_ROOM = 20
};

struct bucket_files bucket_files;

/* An upload's id is its index. */
static struct file {
    char key[KEY_ROOM];
    bool upload;
    mst_buffer parts[PARTS_MAX]; /* an object has its bytes in the first */
} files[FILES_MAX];

static struct file *find(const char *key)
{
    for (struct file *each = files; each != files + FILES_MAX; each++)
        if (!each->upload && strcmp(each->key, key) == 0)
            return each;
    return NULL;
}

static struct file *add(const char *key, bool upload)
{
    struct file *fresh = find("");
    expect(fresh);
    snprintf(fresh->key, KEY_ROOM, "%s", key);
    fresh->upload = upload;
    bucket_files.uploads += upload;
    return fresh;
}

static int drop(struct file *file)
{
    for (int i = 0; file && i < PARTS_MAX; i++)
        mst_buffer_free(&file->parts[i]);
    if (file) {
        bucket_files.uploads -= file->upload;
        *file = (struct file){0};
    }
    return 204;
}

static int list(const char *query, mst_buffer *body)
{
    char prefix[KEY_ROOM] = "";
    bool uploads = strstr(query, "&uploads=");
    sscanf(strstr(query, "prefix="), "prefix=%511[^&]", prefix);
    mst_url_unescape(prefix);
    mst_put_text(body, uploads ? "<ListMultipartUploadsResult>" : "<ListBucketResult>");
    for (const struct file *each = files; each != files + FILES_MAX; each++) {
        if (!*each->key || each->upload != uploads ||
            strncmp(each->key, prefix, strlen(prefix)) != 0)
            continue;
        const char *slash = strchr(each->key + strlen(prefix), '/');
        char folder[KEY_ROOM + 64];
        snprintf(folder, sizeof folder, "<CommonPrefixes><Prefix>%.*s/</Prefix></CommonPrefixes>",
                 slash ? (int)(slash - each->key) : 0, each->key);
        if (uploads)
            mst_put_text(body, "<Upload><Key>%s</Key><UploadId>%td</UploadId></Upload>", each->key,
                         each - files);
        else if (!slash)
            mst_put_text(body, "<Contents><Key>%s</Key><Size>%zu</Size></Contents>", each->key,
                         each->parts->size);
        else if (!body->failed && !strstr(body->data, folder))
            mst_put_text(body, "%s", folder);
    }
    mst_put_text(body, uploads ? "</ListMultipartUploadsResult>" : "</ListBucketResult>");
    return 200;
}

static int complete(struct file *upload, const mst_buffer *receipts, mst_buffer *body)
{
    if (bucket_files.late_errors && bucket_files.late_errors--) {
        mst_put_text(body, "\n<Error><Code>InternalError</Code></Error>");
        return 200;
    }
    drop(find(upload->key));
    struct file *whole = add(upload->key, false);
    for (int i = 1; i < PARTS_MAX && upload->parts[i].size; i++) {
        char receipt[64];
        snprintf(receipt, sizeof receipt, ">%d</PartNumber><ETag>\"tag%d\"<", i, i);
        expect(strstr(receipts->data, receipt));
        mst_put(whole->parts, upload->parts[i].data, upload->parts[i].size);
    }
    drop(upload);
    mst_put_text(body, "<CompleteMultipartUploadResult/>");
    return 200;
}

static int go_on_with_upload(const char *head, const char *query, const mst_buffer *sent,
                             mst_buffer *headers, mst_buffer *body)
{
    struct file *upload = &files[strtoul(strrchr(query, '=') + 1, NULL, 10) % FILES_MAX];
    if (!upload->upload)
        return 404;
    if (strncmp(head, "PUT", 3) != 0)
        return *head == 'D' ? drop(upload) : complete(upload, sent, body);
    unsigned long number = strtoul(strchr(query, '=') + 1, NULL, 10) % PARTS_MAX;
    mst_buffer_clear(&upload->parts[number]);
    mst_put(&upload->parts[number], sent->data, sent->size);
    mst_put_text(headers, "etag: \"tag%lu\"\r\n", number);
    return 200;
}

static void write_etag(char etag[ETAG_ROOM], const struct file *file)
{
    snprintf(etag, ETAG_ROOM, "\"%016" PRIx64 "\"",
             mst_hash(file->parts->data, file->parts->size, 0));
}

static int get_range(const char *head, const struct file *file, mst_buffer *headers,
                     mst_buffer *body)
{
    const mst_buffer *bytes = file->parts;
    char *dash, etag[ETAG_ROOM];
    write_etag(etag, file);
    mst_put_text(headers, "ETag: %s\r\n", etag);
    size_t first = strtoul(strstr(head, "bytes=") + 6, &dash, 10),
           last = strtoul(dash + 1, NULL, 10);
    if (first >= bytes->size)
        return 416;
    last = last < bytes->size ? last : bytes->size - 1;
    mst_put_text(headers, "Content-Range: bytes %zu-%zu/%zu\r\n", first, last, bytes->size);
    mst_put(body, bytes->data + first, last + 1 - first);
    return 206;
}

/* 0 if the request may go ahead. */
static int check_condition(const char *head, const struct file *file)
{
    const char *match = strstr(head, "\nIf-Match: ");
    if (!match && !strstr(head, "\nIf-None-Match: *\r"))
        return 0;
    if (bucket_files.condition_refusal)
        return bucket_files.condition_refusal;
    if (!file)
        return match ? 404 : 0;
    char etag[ETAG_ROOM];
    write_etag(etag, file);
    return match && strstr(match, etag) ? 0 : 412;
}

static int serve(const char *head, const mst_buffer *sent, mst_buffer *headers, mst_buffer *body)
{
    char key[KEY_ROOM] = "";
    sscanf(head, "%*s /b/%511s", key);
    char *query = key;
    strsep(&query, "?");
    if (!*key)
        return query ? list(query, body) : 404;
    if (query && strcmp(query, "uploads=") == 0) {
        mst_put_text(body,
                     "<InitiateMultipartUploadResult><UploadId>%td</UploadId>"
                     "</InitiateMultipartUploadResult>",
                     add(key, true) - files);
        return 200;
    }
    if (query)
        return go_on_with_upload(head, query, sent, headers, body);
    if (*head == 'G')
        return find(key) ? get_range(head, find(key), headers, body) : 404;
    int refusal = check_condition(head, find(key));
    if (refusal)
        return refusal;
    drop(find(key));
    if (*head == 'P')
        mst_put(add(key, false)->parts, sent->data, sent->size);
    return 200;
}

void bucket_files_start(void)
{
    bucket.serve = serve;
    bucket_start();
}
