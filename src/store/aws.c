#include "store/aws.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/list.h"

#define SPACES " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789-"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum {
    ATTEMPTS = 5,
    REGION_MAX = 64
};

/* ---- Variables and files. A value that is empty is NULL -------------------------------------- */

/* Whether some value could not be read for a lack of memory or descriptors. It must not pass for
 * one that is not set, or requests would go to another endpoint, or under other keys. */
static _Thread_local bool starved;

static char *kept(char *copy)
{
    starved |= !copy;
    return copy;
}

static char *trim(char *text)
{
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    bool quoted = length >= 2 && strchr("\"'", *text) && text[length - 1] == *text;
    text[length - quoted] = '\0';
    return text + quoted;
}

static char *copy_of(const char *text)
{
    char *whole = text ? kept(strdup(text)) : NULL, *value = whole ? trim(whole) : NULL;
    if (value && *value)
        return memmove(whole, value, strlen(value) + 1);
    free(whole);
    return NULL;
}

static char *variable(const char *name, const char *other)
{
    char *value = copy_of(getenv(name));
    return value || !other ? value : copy_of(getenv(other));
}

static char *file_named(const char *name, const char *at_home)
{
    char *path = variable(name, NULL);
    const char *home = getenv("HOME");
    if (!home || (path && strncmp(path, "~/", 2) != 0))
        return path;
    mst_buffer whole = {0};
    mst_put_text(&whole, "%s/%s", home, path ? path + 2 : at_home);
    free(path);
    return kept(mst_buffer_take(&whole));
}

/* "[name]", or in the config file "[profile name]". */
static bool opens_profile(char *line, const char *profile)
{
    line[strcspn(line, "]")] = '\0';
    char *name = trim(line + 1);
    if (strncmp(name, "profile", strlen("profile")) == 0 && isspace((unsigned char)name[7]))
        name = trim(name + strlen("profile"));
    return strcmp(name, profile) == 0;
}

/* Cuts off a comment that follows a value. */
static char *value_in(char *text)
{
    for (char *at = text; *at; at++)
        if (isspace((unsigned char)at[0]) && (at[1] == '#' || at[1] == ';'))
            at[1] = '\0';
    return copy_of(text);
}

/* With a NULL `key`, any value if the profile is there. */
static char *in_file(const char *path, const char *profile, const char *key)
{
    FILE *file = path ? fopen(path, "re") : NULL;
    starved |= path && !file && (errno == ENOMEM || errno == EMFILE || errno == ENFILE);
    char *line = NULL, *value = NULL;
    bool within = false;
    for (size_t room = 0; file && getline(&line, &room, file) >= 0;) {
        size_t mark = strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
        char *text = line + mark + strspn(line + mark, SPACES);
        size_t name = strcspn(text, "=:");
        if (*text == '[') {
            within = opens_profile(text, profile);
        } else if (within && text[name]) {
            text[name] = '\0';
            if (key && strcasecmp(trim(text), key) != 0)
                continue;
            free(value);
            value = key ? value_in(text + name + 1) : kept(strdup(profile));
        }
    }
    starved |= file && !feof(file) && errno == ENOMEM;
    if (file)
        fclose(file);
    free(line);
    return value;
}

static char *in_files(const mst_aws *aws, const char *key)
{
    char *value = in_file(aws->credentials_file, aws->profile, key);
    return value ? value : in_file(aws->config_file, aws->profile, key);
}

static char *setting(const mst_aws *aws, const char *given, const char *name, const char *other,
                     const char *key)
{
    char *value = given ? copy_of(given) : name ? variable(name, other) : NULL;
    return value ? value : in_files(aws, key);
}

/* ---- Credentials ----------------------------------------------------------------------------- */

static void free_credentials(mst_credentials *credentials)
{
    free(credentials->key_id);
    free(credentials->secret);
    free(credentials->token);
    *credentials = (mst_credentials){0};
}

static mst_credentials credentials_in_files(const mst_aws *aws)
{
    return (mst_credentials){in_files(aws, "aws_access_key_id"),
                             in_files(aws, "aws_secret_access_key"),
                             in_files(aws, "aws_session_token")};
}

/* The id and the token go into headers. */
static muster_status check_credentials(const mst_credentials *credentials, mst_error *error)
{
    if (!credentials->key_id != !credentials->secret)
        return mst_fail(error, MUSTER_ERR_INVALID, "the credentials lack their %s",
                        credentials->secret ? "AWS_ACCESS_KEY_ID" : "AWS_SECRET_ACCESS_KEY");
    const char *texts[] = {credentials->key_id, credentials->token};
    for (size_t i = 0; i < MST_COUNT(texts); i++)
        for (const char *at = texts[i]; at && *at; at++)
            if ((unsigned char)*at < ' ' || *at == 0x7f)
                return mst_fail(error, MUSTER_ERR_INVALID, "%s has a control character",
                                i ? "AWS_SESSION_TOKEN" : "AWS_ACCESS_KEY_ID");
    return MUSTER_OK;
}

static muster_status read_credentials(mst_aws *aws, const mst_url *url, mst_error *error)
{
    mst_credentials *credentials = &aws->credentials;
    if (!url->profile)
        *credentials = (mst_credentials){variable("AWS_ACCESS_KEY_ID", NULL),
                                         variable("AWS_SECRET_ACCESS_KEY", NULL),
                                         variable("AWS_SESSION_TOKEN", NULL)};
    aws->from_files = !credentials->key_id && !credentials->secret;
    if (!aws->from_files)
        return check_credentials(credentials, error);
    free_credentials(credentials);
    *credentials = credentials_in_files(aws);
    char *anything = in_files(aws, NULL);
    bool known = anything || strcmp(aws->profile, "default") == 0;
    free(anything);
    if (!known)
        return mst_fail(error, MUSTER_ERR_INVALID, "there is no profile \"%s\" in %s", aws->profile,
                        aws->credentials_file ? aws->credentials_file : "~/.aws/credentials");
    return check_credentials(credentials, error);
}

static bool same(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

bool mst_aws_refresh(mst_aws *aws)
{
    if (!aws->from_files)
        return false;
    mst_error ignored;
    starved = false;
    mst_credentials fresh = credentials_in_files(aws), old = aws->credentials;
    bool changed = !starved && fresh.key_id && check_credentials(&fresh, &ignored) == MUSTER_OK &&
                   !(same(fresh.key_id, old.key_id) && same(fresh.secret, old.secret) &&
                     same(fresh.token, old.token));
    if (changed)
        aws->credentials = fresh;
    free_credentials(changed ? &old : &fresh);
    return changed;
}

/* ---- The bucket's address -------------------------------------------------------------------- */

/* Without a choice, only AWS itself gets the bucket in the host's name, and only where TLS can. */
static muster_status choose_style(const char *style, const char *bucket, bool at_aws, bool *virtual,
                                  mst_error *error)
{
    *virtual = at_aws && !bucket[strspn(bucket, LOWER)];
    if (!style || strcasecmp(style, "auto") == 0)
        return MUSTER_OK;
    *virtual = strncasecmp(style, "virtual", strlen("virtual")) == 0;
    if (*virtual || strcasecmp(style, "path") == 0)
        return MUSTER_OK;
    return mst_fail(error, MUSTER_ERR_INVALID, "style is \"%s\": expected path or virtual", style);
}

static muster_status set_base(mst_aws *aws, const char *endpoint, const char *bucket, bool virtual,
                              mst_error *error)
{
    const char *mark = strstr(endpoint, "://"), *host = mark ? mark + 3 : endpoint;
    bool plain = strncasecmp(endpoint, "http://", strlen("http://")) == 0;
    size_t length = strlen(host);
    while (length && host[length - 1] == '/')
        length--;
    if (strchr(host, '@'))
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "the endpoint holds a user's name: give credentials in the environment");
    if ((mark && !plain && strncasecmp(endpoint, "https://", strlen("https://")) != 0) || !length ||
        *host == '/' || host[strspn(host, LOWER UPPER "._:[]/")])
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "the endpoint is \"%s\": expected an address such as http://host:9000",
                        endpoint);
    mst_buffer base = {0};
    mst_put_text(&base, "http%s://%s%s%.*s%s%s", plain ? "" : "s", virtual ? bucket : "",
                 virtual ? "." : "", (int)length, host, virtual ? "" : "/", virtual ? "" : bucket);
    return mst_buffer_hand_over(&base, &aws->base, error);
}

static muster_status read_address(mst_aws *aws, const mst_url *url, mst_error *error)
{
    char *endpoint =
        setting(aws, url->endpoint, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "endpoint_url");
    char *style = setting(aws, url->style, NULL, NULL, "addressing_style");
    char usual[REGION_MAX + 32];
    snprintf(usual, sizeof usual, "s3.%s.amazonaws.com%s", aws->region,
             strncmp(aws->region, "cn-", 3) == 0 ? ".cn" : "");
    bool virtual;
    muster_status status = choose_style(style, url->bucket, !endpoint, &virtual, error);
    if (status == MUSTER_OK)
        status = set_base(aws, endpoint ? endpoint : usual, url->bucket, virtual, error);
    free(endpoint);
    free(style);
    return status;
}

/* ---- All of it ------------------------------------------------------------------------------- */

static muster_status read_attempts(mst_aws *aws, const mst_url *url, mst_error *error)
{
    char *given =
        url->attempts ? NULL : setting(aws, NULL, "AWS_MAX_ATTEMPTS", NULL, "max_attempts");
    aws->attempts = url->attempts ? url->attempts : ATTEMPTS;
    muster_status status = MUSTER_OK;
    if (given && !mst_parse_few(given, &aws->attempts))
        status = mst_fail(error, MUSTER_ERR_INVALID,
                          "AWS_MAX_ATTEMPTS is \"%s\": expected 1 to 1000", given);
    free(given);
    return status;
}

static muster_status read_all(mst_aws *aws, const mst_url *url, mst_error *error)
{
    *aws = (mst_aws){
        .profile = url->profile ? kept(strdup(url->profile)) : variable("AWS_PROFILE", NULL),
        .credentials_file = file_named("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        .config_file = file_named("AWS_CONFIG_FILE", ".aws/config")};
    if (!aws->profile && !(aws->profile = strdup("default")))
        return mst_no_memory(error);
    aws->region = setting(aws, url->region, "AWS_REGION", "AWS_DEFAULT_REGION", "region");
    if (!aws->region && !(aws->region = strdup("us-east-1")))
        return mst_no_memory(error);
    if (strlen(aws->region) > REGION_MAX || aws->region[strspn(aws->region, LOWER UPPER "_")])
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "the region is \"%s\": expected a name such as eu-west-1", aws->region);
    aws->ca = setting(aws, NULL, "AWS_CA_BUNDLE", NULL, "ca_bundle");
    MST_TRY(read_attempts(aws, url, error));
    MST_TRY(read_credentials(aws, url, error));
    return read_address(aws, url, error);
}

muster_status mst_aws_read(mst_aws *aws, const mst_url *url, mst_error *error)
{
    starved = false;
    muster_status status = read_all(aws, url, error);
    return starved ? mst_fail(error, MUSTER_ERR_RESOURCE, "out of memory or descriptors") : status;
}

void mst_aws_free(mst_aws *aws)
{
    char *texts[] = {aws->base,    aws->region,           aws->ca,
                     aws->profile, aws->credentials_file, aws->config_file};
    for (size_t i = 0; i < MST_COUNT(texts); i++)
        free(texts[i]);
    free_credentials(&aws->credentials);
}
