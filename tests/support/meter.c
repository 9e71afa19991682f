#include "support/meter.h"

#include <cJSON.h>
#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct meter meter;

static bool allowed(size_t count, size_t each)
{
    uint64_t bytes = atomic_fetch_add(&meter.bytes, count * each) + count * each;
    if (++meter.calls != meter.refused_call && (!meter.cap || bytes <= meter.cap))
        return true;
    errno = ENOMEM;
    return false;
}

/* NOLINTBEGIN(bugprone-*,cert-*): the linker has these names */
#define METERED(type, name, parameters, arguments, count, each, failure)                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return allowed(count, each) ? __real_##name arguments : failure;                           \
    }

METERED(void *, malloc, (size_t size), (size), 1, size, NULL)
METERED(void *, calloc, (size_t count, size_t each), (count, each), count, each, NULL)
METERED(void *, realloc, (void *old, size_t size), (old, size), 1, size, NULL)
METERED(void *, reallocarray, (void *old, size_t count, size_t each), (old, count, each), count,
        each, NULL)
METERED(void *, aligned_alloc, (size_t unit, size_t size), (unit, size), 1, size, NULL)
METERED(char *, strdup, (const char *text), (text), 1, strlen(text), NULL)
METERED(char *, strndup, (const char *text, size_t most), (text, most), 1, strnlen(text, most),
        NULL)
METERED(int, vasprintf, (char **text, const char *format, va_list rest), (text, format, rest), 1, 1,
        -1)
METERED(cJSON *, cJSON_ParseWithLengthOpts,
        (const char *text, size_t size, const char **end, cJSON_bool strict),
        (text, size, end, strict), 0, 0, NULL)

/* cJSON undoes a whole parse if any of its allocations fails, so those count as one call. */
static void *allocate_for_json(size_t size)
{
    if (atomic_fetch_add(&meter.bytes, size) + size <= meter.cap || !meter.cap)
        return __real_malloc(size);
    errno = ENOMEM;
    return NULL;
}
/* NOLINTEND(bugprone-*,cert-*) */

__attribute__((constructor)) static void meter_json(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){allocate_for_json, free});
}

/* ---- Holdings -------------------------------------------------------------------------------- */

static int entries_in(const char *folder)
{
    int count = 0;
    DIR *listing = opendir(folder);
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count;
}

/* Anonymous ones are left out: the allocator makes and keeps them as it likes. */
static int count_mappings(void)
{
    int count = 0;
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && fgets(line, sizeof line, maps))
        count += strchr(line, '/') != NULL;
    if (maps)
        fclose(maps);
    return count;
}

#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
size_t __sanitizer_get_current_allocated_bytes(void);
#define memory_in_use() __sanitizer_get_current_allocated_bytes()
#else
#define memory_in_use() (mallinfo2().uordblks + mallinfo2().hblkhd)
#endif

holdings holdings_now(void)
{
    return (holdings){entries_in("/proc/self/fd"), entries_in("/proc/self/task"), count_mappings(),
                      (int64_t)memory_in_use()};
}
