#include "etcd/setup.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/params.h"
#include "http/http.h"

#define SEPARATORS ",; \t\r\n\"'"
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum {
    CLIENT_PORT = 2379,
    PORT_MAX = 65535,
    LEASE_SECONDS_MIN = 2, /* etcd grants no less */
    LEASE_SECONDS_MAX = 24 * 3600
};

/* ---- Endpoints ------------------------------------------------------------------------------- */

/* The pieces of one endpoint, within its text. */
typedef struct address {
    const char *scheme, *host, *port, *path;
    bool ipv6;
} address;

static bool only(const char *text, const char *characters)
{
    return !text[strspn(text, characters)];
}

static bool is_loopback(const char *host)
{
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, host, &four) == 1)
        return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET || four.s_addr == INADDR_ANY;
    if (inet_pton(AF_INET6, host, &six) == 1)
        return IN6_IS_ADDR_LOOPBACK(&six) || IN6_IS_ADDR_UNSPECIFIED(&six) ||
               (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == IN_LOOPBACKNET);
    const char *last = strrchr(host, '.');
    return strcasecmp(last ? last + 1 : host, "localhost") == 0;
}

/* Ends `text` at `mark`, and returns what follows; or NULL. */
static char *cut(char *text, const char *mark)
{
    char *found = strstr(text, mark);
    if (!found)
        return NULL;
    *found = '\0';
    return found + strlen(mark);
}

static address split(char *text)
{
    struct in6_addr six;
    address parts = {0};
    char *host = cut(text, "://");
    parts.scheme = host ? text : NULL;
    host = host ? host : text;
    for (size_t end = strlen(host); end && host[end - 1] == '/'; end--)
        host[end - 1] = '\0';
    parts.path = cut(host, "/");
    if (*host == '[' && (parts.port = cut(host, "]:")))
        host++;
    else if (*host == '[' && host[strlen(host) - 1] == ']')
        cut(++host, "]");
    else if (inet_pton(AF_INET6, host, &six) != 1)
        parts.port = cut(host, ":");
    parts.ipv6 = inet_pton(AF_INET6, host, &six) == 1;
    parts.host = host;
    return parts;
}

/* What is wrong with it, or NULL. */
static const char *fault_of(const address *parts)
{
    long port = parts->port ? strtol(parts->port, NULL, 10) : CLIENT_PORT;
    if (parts->scheme && strcasecmp(parts->scheme, "http") != 0 &&
        strcasecmp(parts->scheme, "https") != 0)
        return "the scheme is neither http nor https";
    if (!parts->ipv6 && (!*parts->host || !only(parts->host, ALPHANUMERIC "-._")))
        return "that is no host name or address";
    if (port < 1 || port > PORT_MAX || (parts->port && !only(parts->port, "0123456789")))
        return "the port is not from 1 to 65535 (an IPv6 address goes in brackets: [::1]:2379)";
    if (parts->path && !only(parts->path, ALPHANUMERIC "-._~/"))
        return "the path has a character that a URL cannot";
    return NULL;
}

static char *url_of(const address *parts, bool secure)
{
    mst_buffer url = {0};
    if (parts->scheme)
        secure = strcasecmp(parts->scheme, "https") == 0;
    mst_put_text(&url, "%s://", secure ? "https" : "http");
    mst_put_text(&url, parts->ipv6 ? "[%s]" : "%s", parts->host);
    if (parts->port)
        mst_put_text(&url, ":%s", parts->port);
    else if (!parts->scheme)
        mst_put_text(&url, ":%d", CLIENT_PORT);
    if (parts->path)
        mst_put_text(&url, "/%s", parts->path);
    return mst_buffer_take(&url);
}

static muster_status add_endpoint(mst_etcd_setup *setup, const char *text, size_t length,
                                  mst_error *error)
{
    char *copy = strndup(text, length);
    if (!copy)
        return mst_no_memory(error);
    address parts = split(copy);
    const char *fault = fault_of(&parts);
    mst_endpoint *endpoint = &setup->endpoints[setup->endpoint_count++];
    endpoint->url = url_of(&parts, setup->ca || setup->certificate);
    endpoint->loopback = is_loopback(parts.host);
    free(copy);
    if (fault)
        return mst_fail(error, MUSTER_ERR_INVALID, "MUSTER_ETCD_ENDPOINTS has \"%.*s\": %s",
                        (int)length, text, fault);
    return endpoint->url ? MUSTER_OK : mst_no_memory(error);
}

/* A list as JSON or YAML writes it has brackets around it, but so has an IPv6 address. */
static bool is_bracketed_list(const char *text, const char *end)
{
    char first[INET6_ADDRSTRLEN] = "";
    struct in6_addr six;
    if (end - text < 2 || *text != '[' || end[-1] != ']')
        return false;
    snprintf(first, sizeof first, "%.*s", (int)strcspn(text + 1, "]"), text + 1);
    return inet_pton(AF_INET6, first, &six) != 1;
}

static muster_status read_endpoints(mst_etcd_setup *setup, const char *text, mst_error *error)
{
    if (strchr(text, '@'))
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "MUSTER_ETCD_ENDPOINTS holds credentials: give them in "
                        "MUSTER_ETCD_AUTH_USERNAME and MUSTER_ETCD_AUTH_PASSWORD");
    setup->endpoints = calloc(strlen(text) / 2 + 1, sizeof *setup->endpoints);
    if (!setup->endpoints)
        return mst_no_memory(error);
    text += strspn(text, SEPARATORS);
    const char *end = text + strlen(text);
    while (end > text && strchr(SEPARATORS, end[-1]))
        end--;
    if (is_bracketed_list(text, end)) {
        text++;
        end--;
    }
    for (size_t length; (text += strspn(text, SEPARATORS)) < end; text += length) {
        length = MST_MIN(strcspn(text, SEPARATORS), (size_t)(end - text));
        MST_TRY(add_endpoint(setup, text, length, error));
    }
    return MUSTER_OK;
}

/* ---- The rest -------------------------------------------------------------------------------- */

/* PEM that had to fit one line of a file of variables has its line ends written as \n. */
static void restore_line_ends(char *text)
{
    char *out = text;
    for (; *text; text++) {
        bool escape = text[0] == '\\' && (text[1] == 'n' || text[1] == 'r');
        text += escape;
        if (!escape || *text == 'n')
            *out++ = (char)(escape ? '\n' : *text);
    }
    *out = '\0';
}

static muster_status read_pem(char **pem, const char *given, const char *name, mst_error *error)
{
    if (!given)
        return MUSTER_OK;
    if (!(*pem = strdup(given)))
        return mst_no_memory(error);
    if (mst_is_pem(given))
        restore_line_ends(*pem);
    else if (access(given, R_OK) != 0) /* the value is not shown: it may be a damaged key */
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "MUSTER_ETCD_AUTH_%s is neither PEM text nor a file that can be read: %s",
                        name, strerror(errno));
    return MUSTER_OK;
}

static muster_status read_credentials(mst_etcd_setup *setup, const mst_settings *settings,
                                      mst_error *error)
{
    if (!settings->etcd_user != !settings->etcd_password)
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "set both MUSTER_ETCD_AUTH_USERNAME and MUSTER_ETCD_AUTH_PASSWORD, or "
                        "neither");
    if (settings->etcd_key && !settings->etcd_certificate)
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "MUSTER_ETCD_AUTH_CLIENT_KEY needs MUSTER_ETCD_AUTH_CLIENT_CERT too");
    setup->user = settings->etcd_user;
    setup->password = settings->etcd_password;
    MST_TRY(read_pem(&setup->ca, settings->etcd_ca, "CA", error));
    MST_TRY(read_pem(&setup->certificate, settings->etcd_certificate, "CLIENT_CERT", error));
    return read_pem(&setup->key, settings->etcd_key, "CLIENT_KEY", error);
}

static muster_status read_prefix(mst_etcd_setup *setup, const char *given, mst_error *error)
{
    mst_buffer prefix = {0};
    if (given) {
        MST_TRY(mst_name_check(given, "setting MUSTER_ETCD_PREFIX", error));
        mst_put_text(&prefix, "%s%s", given, given[strlen(given) - 1] == '/' ? "" : "/");
    }
    setup->prefix = mst_buffer_take(&prefix);
    return setup->prefix ? MUSTER_OK : mst_no_memory(error);
}

muster_status mst_etcd_setup_read(mst_etcd_setup *setup, const mst_settings *settings,
                                  mst_error *error)
{
    int64_t seconds = MST_MIN((settings->lease_ms - 1) / 1000 + 1, LEASE_SECONDS_MAX);
    *setup = (mst_etcd_setup){.lease_seconds = MST_MAX(seconds, LEASE_SECONDS_MIN)};
    if (settings->etcd_endpoints) {
        MST_TRY(read_credentials(setup, settings, error));
        MST_TRY(read_endpoints(setup, settings->etcd_endpoints, error));
    }
    if (!setup->endpoint_count)
        return mst_fail(
            error, MUSTER_ERR_NO_ETCD,
            "no etcd is configured: set MUSTER_ETCD_ENDPOINTS, to http://host:2379 say");
    return read_prefix(setup, settings->etcd_prefix, error);
}

void mst_etcd_setup_free(mst_etcd_setup *setup)
{
    for (size_t i = 0; i < setup->endpoint_count; i++)
        free(setup->endpoints[i].url);
    free(setup->endpoints);
    free(setup->prefix);
    free(setup->ca);
    free(setup->certificate);
    free(setup->key);
    *setup = (mst_etcd_setup){0};
}
