#include "store/s3/s3_files.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "store/query.h"
#include "store/s3/sigv4.h"
#include "store/s3/xml.h"

const char *mst_s3_file_method(const mst_file_request *request)
{
    if (request->action == MST_FILE_BEGIN || request->action == MST_FILE_COMPLETE)
        return "POST";
    if (request->action >= MST_FILE_ABORT)
        return "DELETE";
    return request->action >= MST_FILE_MARK ? "PUT" : "GET";
}

static bool is_listing(const mst_file_request *request)
{
    return request->action == MST_FILE_LIST || request->action == MST_FILE_UPLOADS;
}

/* A signed query is sorted by name, and each name has its equals sign. */
void mst_put_s3_file_url(mst_buffer *url, const char *base, const char *prefix,
                         const mst_file_request *request)
{
    bool lists = is_listing(request);
    mst_put_text(url, "%s/%s", base, lists ? "?" : "");
    if (request->base.next_page) {
        mst_put_text(url, "continuation-token=");
        mst_put_escaped(url, request->base.next_page, false);
        mst_put_text(url, "&");
    }
    if (request->action == MST_FILE_LIST)
        mst_put_text(url, "delimiter=%%2F&encoding-type=url&list-type=2&");
    mst_put_text(url, "%s", lists ? "prefix=" : "");
    mst_put_escaped(url, prefix, !lists);
    mst_put_escaped(url, request->path, !lists);
    if (request->action == MST_FILE_LIST && *request->path)
        mst_put_text(url, "%%2F");
    if (request->action == MST_FILE_UPLOADS || request->action == MST_FILE_BEGIN)
        mst_put_text(url, "%cuploads=", lists ? '&' : '?');
    if (request->action == MST_FILE_PART)
        mst_put_text(url, "?partNumber=%" PRIu32, request->part);
    if (request->upload) {
        mst_put_text(url, "%cuploadId=", request->action == MST_FILE_PART ? '&' : '?');
        mst_put_escaped(url, request->upload, false);
    }
}

/* ---- Answers --------------------------------------------------------------------------------- */

typedef struct answer {
    mst_file_request *request;
    const char *prefix;
    mst_buffer key, token; /* the second is that of the next page, or an upload's id */
    mst_file_entry entry;
    bool truncated;
    char root[48];
} answer;

static void set_text(mst_buffer *buffer, const char *text)
{
    mst_buffer_clear(buffer);
    mst_put(buffer, text, strlen(text));
}

/* A listing's keys are escaped as a form is, with a plus for a space. */
static void add_entry(answer *self, bool folder)
{
    char *key = self->key.data;
    if (!self->key.size || self->key.failed)
        return;
    for (char *plus = key; (plus = strchr(plus, '+'));)
        *plus = ' ';
    mst_url_unescape(key);
    if (folder && *key)
        key[strlen(key) - 1] = '\0';
    const char *slash = strrchr(key, '/');
    self->entry.name = slash ? slash + 1 : key;
    self->entry.folder = folder;
    if (*self->entry.name)
        mst_put_file_entry(&self->request->base.listing, &self->entry);
    self->entry = (mst_file_entry){0};
    mst_buffer_clear(&self->key);
}

/* The listing has the uploads of every key that starts as ours does. */
static void add_upload(answer *self)
{
    size_t length = strlen(self->prefix);
    if (self->key.size >= length && self->key.size && self->token.size &&
        strcmp(self->key.data + length, self->request->path) == 0)
        mst_put_file_entry(&self->request->base.listing,
                           &(mst_file_entry){.name = self->token.data});
}

static void visit(void *subject, const char *parent, const char *name, char *text)
{
    answer *self = subject;
    if (!*parent)
        snprintf(self->root, sizeof self->root, "%s", name);
    else if (!strcmp(name, "Key") || (!strcmp(name, "Prefix") && !strcmp(parent, "CommonPrefixes")))
        set_text(&self->key, text);
    else if (!strcmp(name, "NextContinuationToken") || !strcmp(name, "UploadId"))
        set_text(&self->token, text);
    else if (!strcmp(name, "Size"))
        self->entry.bytes = strtoull(text, NULL, 10);
    else if (!strcmp(name, "LastModified"))
        self->entry.changed_ns = mst_iso_time(text);
    else if (!strcmp(name, "IsTruncated"))
        self->truncated = strstr(text, "true") != NULL;
    else if (!strcmp(name, "Contents") || !strcmp(name, "CommonPrefixes"))
        add_entry(self, !strcmp(name, "CommonPrefixes"));
    else if (!strcmp(name, "Upload"))
        add_upload(self);
}

static bool turn_page(answer *self)
{
    char **page = &self->request->base.next_page;
    bool advances = self->token.size && !(*page && strcmp(*page, self->token.data) == 0);
    free(*page);
    *page = self->truncated && advances ? mst_buffer_take(&self->token) : NULL;
    return !self->truncated || *page;
}

static const char *read_document(mst_file_request *request, const char *prefix, const char *reply)
{
    static const char *const roots[] = {[MST_FILE_LIST] = "ListBucketResult",
                                        [MST_FILE_UPLOADS] = "ListMultipartUploadsResult",
                                        [MST_FILE_BEGIN] = "InitiateMultipartUploadResult",
                                        [MST_FILE_COMPLETE] = "CompleteMultipartUploadResult"};
    answer self = {request, .prefix = prefix};
    muster_status status = mst_xml_read(reply, visit, &self);
    request->base.listing.failed |=
        status == MUSTER_ERR_RESOURCE || self.key.failed || self.token.failed;
    bool good = status == MUSTER_OK && strcmp(self.root, roots[request->action]) == 0;
    if (good && request->action == MST_FILE_LIST)
        good = turn_page(&self);
    if (good && request->action == MST_FILE_BEGIN)
        good = self.token.size && (request->receipt = mst_buffer_take(&self.token));
    mst_buffer_free(&self.key);
    mst_buffer_free(&self.token);
    return good ? NULL : "the answer is not S3's";
}

static const char *read_range(mst_file_request *request, const mst_http_call *call)
{
    if (call->code == 200 && request->offset)
        return "the server ignores ranges";
    uint64_t whole = (uint64_t)MST_MAX(call->length, 0);
    if (call->code == 206 && (whole <= request->offset ||
                              call->sunk != MST_MIN(request->base.room, whole - request->offset)))
        return "the answer is not the range that was asked for";
    request->moved = MST_MIN(call->sunk, request->base.room);
    request->base.size = call->length >= 0 ? (uint64_t)call->length : request->offset + call->sunk;
    request->base.listing.failed |= *call->etag && !(request->receipt = strdup(call->etag));
    return NULL;
}

const char *mst_s3_read_file_answer(mst_file_request *request, const char *prefix,
                                    const mst_http_call *call)
{
    if (request->action == MST_FILE_READ)
        return call->code == 416 ? NULL : read_range(request, call);
    if (is_listing(request) || !strcmp(mst_s3_file_method(request), "POST"))
        return read_document(request, prefix, call->response.data ? call->response.data : "");
    if (request->action != MST_FILE_PART)
        return NULL;
    if (!*call->etag || strpbrk(call->etag, "<&"))
        return "the answer has no ETag";
    request->base.listing.failed |= !(request->receipt = strdup(call->etag));
    return NULL;
}

/* A range that starts past the end is 416. */
bool mst_s3_file_succeeded(const mst_file_request *request, const mst_http_call *call)
{
    if (request->action == MST_FILE_COMPLETE && call->response.data &&
        strstr(call->response.data, "<Error>"))
        return false;
    return call->code == 200 || call->code == 204 ||
           (request->action == MST_FILE_READ && (call->code == 206 || call->code == 416));
}

/* 404 and 412 say that the file has changed. The others come from servers without conditions. */
bool mst_s3_refuses_condition(const mst_file_request *request, long http)
{
    return request && request->expected &&
           (http == 400 || http == 404 || http == 412 || http == 501);
}

/* An upload is gone once it is complete, and the first answer may have been lost. Whether the file
 * is there is for its writer to check. */
muster_status mst_s3_file_absence(const mst_file_request *request, bool repeated)
{
    if (request->action == MST_FILE_READ)
        return MUSTER_ERR_NOT_FOUND;
    return request->action >= MST_FILE_ABORT || (request->action == MST_FILE_COMPLETE && repeated)
               ? MUSTER_OK
               : MUSTER_PENDING;
}
