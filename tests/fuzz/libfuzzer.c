/* FUZZ=TARGET libfuzzer.t CORPUS [OPTION...] adds the target's seeds to the folder, and searches
 * from there. Without FUZZ, it lists the targets. */
#include <limits.h>
#include <string.h>

#include "fuzz/fuzz.h"

static const fuzz_target *chosen;
static const char *corpus;

static void write_seed(const void *data, size_t size)
{
    static int count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", corpus, count++);
    FILE *file = fopen(path, "we"); /* not there if it is given one input to run */
    require(!file || (fwrite(data, 1, size, file) == size && fclose(file) == 0));
}

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    const char *name = getenv("FUZZ");
    for (const fuzz_target *const *target = fuzz_targets; *target; target++)
        if (!name)
            puts((*target)->name);
        else if (strcmp(name, (*target)->name) == 0)
            chosen = *target;
    if (!name)
        exit(EXIT_SUCCESS);
    require(chosen && *count > 1);
    corpus = (*arguments)[1];
    fuzz_seeds(chosen, write_seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(chosen, data, size);
    return 0;
}
