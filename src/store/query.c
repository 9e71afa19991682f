#include "store/query.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"

char *mst_url_trimmed(const char *text)
{
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    return strndup(text, length);
}

bool mst_url_is_bare(const char *url)
{
    size_t scheme = strspn(url, MST_URL_LETTERS "+");
    return strncasecmp(url, "file:", strlen("file:")) != 0 &&
           (!scheme || strncmp(url + scheme, "://", 3) != 0);
}

void mst_url_unescape(char *text)
{
    char *to = text;
    for (; *text; text++) {
        bool escape = text[0] == '%' && isxdigit((unsigned char)text[1]) &&
                      isxdigit((unsigned char)text[2]) && (text[1] != '0' || text[2] != '0');
        *to++ = escape ? (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16) : *text;
        text += escape ? 2 : 0;
    }
    *to = '\0';
}

/* A bare path may hold a question mark, so there options are told by their equals sign. */
char *mst_query_cut(char *url)
{
    bool bare = mst_url_is_bare(url);
    char *mark = bare ? strrchr(url, '?') : strchr(url, '?');
    if (!mark || (bare && !strchr(mark, '=') && strcasecmp(mark, "?readonly") != 0))
        return NULL;
    *mark = '\0';
    return mark + 1;
}

const char *mst_query_next(char **query, const char **value)
{
    char *option;
    while ((option = strsep(query, "&?")) && !*option)
        continue;
    const char *name = strsep(&option, "=");
    if (option)
        mst_url_unescape(option);
    *value = option ? option : "";
    return name;
}
