#include "cmd/config_dtype.h"

#include <ctype.h>
#include <string.h>

static const char *const floats[] = {"float64", "float32", "bfloat16", "float16", NULL};
static const char *const keys[] = {"dtype", "torch_dtype", NULL};

static uint64_t elements_of(const muster_array *array)
{
    uint64_t elements = 1;
    for (uint32_t d = 0; d < array->dims; d++)
        elements *= array->shape[d];
    return elements;
}

const char *config_dtype_of(const muster_array *arrays, size_t count)
{
    const char *commonest = NULL;
    uint64_t most = 0;
    for (const char *const *dtype = floats; *dtype; dtype++) {
        uint64_t elements = 0;
        for (size_t i = 0; i < count; i++)
            elements += strcmp(arrays[i].dtype, *dtype) == 0 ? elements_of(&arrays[i]) : 0;
        if (elements > most) {
            most = elements;
            commonest = *dtype;
        }
    }
    return commonest;
}

/* A token is a string with its quotes, or else one character. */
static size_t token_length(const char *text, size_t size)
{
    if (*text != '"')
        return 1;
    size_t at = 1;
    while (at < size && text[at] != '"')
        at += text[at] == '\\' ? 2 : 1;
    return at < size ? at + 1 : size;
}

static bool is_one_of(const char *token, size_t length, const char *const *words)
{
    for (; *words; words++)
        if (length == strlen(*words) + 2 && token[length - 1] == '"' &&
            memcmp(token + 1, *words, length - 2) == 0)
            return true;
    return false;
}

void config_dtype_write(FILE *to, const char *text, size_t size, const char *dtype)
{
    bool after_key = false;
    for (size_t length; size; text += length, size -= length) {
        length = token_length(text, size);
        if (after_key && is_one_of(text, length, floats))
            fprintf(to, "\"%s\"", dtype);
        else
            fwrite(text, 1, length, to);
        if (*text != ':' && !isspace((unsigned char)*text))
            after_key = is_one_of(text, length, keys);
    }
}
