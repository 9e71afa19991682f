#include "store/s3_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNRESERVED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"

enum {
    WORDS_MAX = 400
};

/* ---- URLs ------------------------------------------------------------------------------------ */

/* As the signature wants it, so that libcurl and the server sign the same text. */
static void put_escaped(mst_buffer *url, const char *text, bool in_path)
{
    while (*text) {
        size_t plain = strspn(text, in_path ? UNRESERVED "/" : UNRESERVED);
        mst_put(url, text, plain);
        text += plain;
        if (*text)
            mst_put_text(url, "%%%02X", (unsigned char)*text++);
    }
}

/* A signed query must be sorted by name. */
void mst_put_s3_url(mst_buffer *url, const char *base, const char *prefix, const mst_errand *errand)
{
    bool lists = errand->verb == MST_LIST;
    mst_put_text(url, "%s/%s", base, lists ? "?" : "");
    if (lists && errand->next_page) {
        mst_put_text(url, "continuation-token=");
        put_escaped(url, errand->next_page, false);
        mst_put_text(url, "&");
    }
    if (lists)
        mst_put_text(url, "delimiter=%%2F&list-type=2&prefix=");
    put_escaped(url, prefix, !lists);
    put_escaped(url, errand->name, !lists);
    if (lists && *errand->name)
        mst_put_text(url, "%%2F");
}

/* ---- XML, as little as S3's replies need ----------------------------------------------------- */

/* Steps over the next element of that name, and yields what it holds; NULL data if there is none.
 */
static mst_reader take_element(mst_reader *text, const char *name)
{
    char open[48], close[48];
    size_t length = (size_t)snprintf(open, sizeof open, "<%s>", name);
    snprintf(close, sizeof close, "</%s>", name);
    const char *end = text->data + text->size;
    const char *start = text->size ? memmem(text->data, text->size, open, length) : NULL;
    const char *stop = start ? memmem(start, (size_t)(end - start), close, length + 1) : NULL;
    if (!stop)
        return (mst_reader){0};
    *text = mst_reader_of(stop + length + 1, (size_t)(end - stop) - length - 1);
    return mst_reader_of(start + length, (size_t)(stop - start) - length);
}

static mst_reader find_element(mst_reader text, const char *name)
{
    return take_element(&text, name);
}

/* Control characters become spaces, since a server's words go into errors. */
static void put_content(mst_buffer *text, mst_reader content)
{
    static const struct {
        const char *entity;
        char character;
    } entities[] = {{"&amp;", '&'},   {"&lt;", '<'},  {"&gt;", '>'},  {"&quot;", '"'},
                    {"&apos;", '\''}, {"&#34;", '"'}, {"&#39;", '\''}};
    while (content.size) {
        char character = (unsigned char)*content.data < ' ' ? ' ' : *content.data;
        size_t length = 1;
        for (size_t i = 0; *content.data == '&' && i < MST_COUNT(entities); i++) {
            size_t its = strlen(entities[i].entity);
            if (its <= content.size && memcmp(content.data, entities[i].entity, its) == 0) {
                character = entities[i].character;
                length = its;
            }
        }
        mst_put(text, &character, 1);
        mst_get(&content, length);
    }
}

/* Leaves it "" if the content does not fit. */
static char *copy_content(char *text, size_t room, mst_reader content)
{
    snprintf(text, room, "%.*s", content.size < room ? (int)content.size : 0,
             content.data ? content.data : "");
    return text;
}

/* ---- Listings -------------------------------------------------------------------------------- */

/* Of "2026-01-31T23:59:59.250Z". */
static int64_t read_time(mst_reader content)
{
    char text[40];
    struct tm time = {0};
    const char *rest =
        strptime(copy_content(text, sizeof text, content), "%Y-%m-%dT%H:%M:%S", &time);
    int64_t seconds = rest ? timegm(&time) : 0, part = 0;
    if (seconds <= 0 || seconds >= MST_NEVER / MST_SECOND)
        return 0;
    if (*rest == '.' && strspn(rest + 1, "0123456789") == 3)
        part = strtol(rest + 1, NULL, 10) * MST_MS;
    return seconds * MST_SECOND + part;
}

static void add_entry(mst_errand *errand, mst_reader element, int depth)
{
    mst_reader path = find_element(element, depth == 2 ? "Key" : "Prefix");
    path.size -= depth < 2 && path.size;
    const char *slash = path.size ? memrchr(path.data, '/', path.size) : NULL;
    if (slash)
        mst_get(&path, (size_t)(slash + 1 - path.data));
    char size[24];
    mst_listed_name entry = {
        .bytes = strtoull(copy_content(size, sizeof size, find_element(element, "Size")), NULL, 10),
        .used_ns = read_time(find_element(element, "LastModified"))};
    if (mst_is_stored_name(copy_content(entry.name, sizeof entry.name, path), depth))
        mst_put(&errand->listing, &entry, sizeof entry);
}

bool mst_s3_read_page(const char *reply, mst_errand *errand)
{
    if (!strstr(reply, "</ListBucketResult>"))
        return false;
    int depth = mst_errand_depth(errand);
    mst_reader whole = mst_reader_of(reply, strlen(reply)), rest = whole;
    for (mst_reader element;
         (element = take_element(&rest, depth == 2 ? "Contents" : "CommonPrefixes")).data;)
        add_entry(errand, element, depth);

    char more[8];
    mst_buffer token = {0};
    bool truncated =
        !strcmp(copy_content(more, sizeof more, find_element(whole, "IsTruncated")), "true");
    put_content(&token, find_element(whole, "NextContinuationToken"));
    bool advances = token.size && !token.failed &&
                    !(errand->next_page && strcmp(errand->next_page, token.data) == 0);
    free(errand->next_page);
    errand->next_page = truncated && advances ? mst_buffer_take(&token) : NULL;
    mst_buffer_free(&token);
    return !truncated || errand->next_page;
}

/* ---- Errors ---------------------------------------------------------------------------------- */

void mst_s3_read_error(const char *reply, char code[MST_S3_CODE_ROOM], mst_buffer *words)
{
    static const char *const hints[] = {"Message", "Region", "Endpoint"};
    mst_reader whole = mst_reader_of(reply, strlen(reply));
    copy_content(code, MST_S3_CODE_ROOM, find_element(whole, "Code"));
    put_content(words, mst_reader_of(code, strlen(code)));
    for (size_t i = 0; *code && i < MST_COUNT(hints); i++) {
        mst_reader content = find_element(whole, hints[i]);
        content.size = MST_MIN(content.size, WORDS_MAX);
        if (content.size)
            mst_put_text(words, "%s%s: ", i ? " " : "", i ? hints[i] : "");
        put_content(words, content);
    }
}
