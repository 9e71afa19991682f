/* muster-bench: measures the library through its public calls, beside references that do the same
 * work without it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "report.h"

enum {
    EXIT_USAGE = 2
};

static const bench_suite *const suites[] = {
    &bench_model,    &bench_transfer, &bench_sweep, &bench_sharing, &bench_scale,
    &bench_latency,  &bench_reshard,  &bench_plan,  &bench_stream,  &bench_barrier,
    &bench_recovery, &bench_gpu,      &bench_disk,  &bench_store,   &bench_s3,
};

typedef struct command {
    bench_options options;
    bool named[BENCH_COUNT(suites)], any_named;
} command;

static void print_help(void)
{
    puts("usage: mpirun -n 2 muster-bench [SUITE...] [OPTION...]\n"
         "       mpirun -n N muster-bench model [--model FILE] [--from SPLIT] [--to SPLIT]\n\n"
         "Measures muster beside references that do the same work without it, and checks every\n"
         "byte. Ratios are of medians. With no SUITE, it runs all that can run here.\n"
         "The last four need only one process, so they run without mpirun too.\n");
    for (size_t i = 0; i < BENCH_COUNT(suites); i++)
        printf("  %-10s %s\n", suites[i]->name, suites[i]->about);
    puts("\n  --model FILE  a Hugging Face config.json (default: the shape of Llama-3-8B)\n"
         "  --from SPLIT  the sending side's TP, or TPxPP: the last ranks (default: 1)\n"
         "  --to SPLIT    the same for the receiving side: the first ranks\n"
         "  --svg FILE    where sweep draws its result\n"
         "  --dir DIR     where disk and store keep their files meanwhile (default: here)\n"
         "  --s3 URL      where s3 keeps its objects meanwhile: s3://bucket/prefix\n"
         "  --json        print one JSON object in place of the tables\n"
         "  --quick       small sizes and few rounds, to see that all works\n"
         "  --help        print this\n"
         "  --version     print the version");
}

static void name_suite(command *given, const char *name)
{
    for (size_t i = 0; i < BENCH_COUNT(suites); i++)
        if (strcasecmp(name, suites[i]->name) == 0) {
            given->named[i] = given->any_named = true;
            return;
        }
    fprintf(stderr, "muster-bench: no %s \"%s\": see muster-bench --help\n",
            *name == '-' ? "option" : "suite", name);
    exit(EXIT_USAGE);
}

/* Takes "--name value" or "--name=value", and leaves `*arguments` at its last word. */
static bool take_value(char ***arguments, const char *name, const char **value)
{
    const char *word = **arguments;
    size_t length = strcspn(word, "=");
    if (length != strlen(name) || strncmp(word, name, length) != 0)
        return false;
    *value = word[length] ? word + length + 1 : *++*arguments;
    if (!*value || !**value) {
        fprintf(stderr, "muster-bench: %s needs a value\n", name);
        exit(EXIT_USAGE);
    }
    return true;
}

static command parse(char **arguments)
{
    command given = {.options.folder = "."};
    for (const char *word; (word = *arguments); arguments++) {
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            print_help();
            exit(EXIT_SUCCESS);
        } else if (strcmp(word, "--version") == 0) {
            printf("muster-bench %s\n", muster_version());
            exit(EXIT_SUCCESS);
        } else if (strcmp(word, "--json") == 0) {
            given.options.json = true;
        } else if (strcmp(word, "--quick") == 0) {
            given.options.quick = true;
        } else if (!take_value(&arguments, "--dir", &given.options.folder) &&
                   !take_value(&arguments, "--model", &given.options.model) &&
                   !take_value(&arguments, "--from", &given.options.from) &&
                   !take_value(&arguments, "--to", &given.options.to) &&
                   !take_value(&arguments, "--svg", &given.options.picture) &&
                   !take_value(&arguments, "--s3", &given.options.bucket)) {
            name_suite(&given, word);
        }
    }
    if (!given.any_named && (given.options.model || given.options.from || given.options.to))
        name_suite(&given, bench_model.name);
    return given;
}

/* It is a failure to leave out a suite that was asked for by name. */
static int run_suites(const command *given)
{
    int result = EXIT_SUCCESS;
    bench_report_begin(&given->options);
    for (size_t i = 0; i < BENCH_COUNT(suites); i++) {
        if (given->any_named && !given->named[i])
            continue;
        const char *lack = suites[i]->lacks ? suites[i]->lacks(&given->options) : NULL;
        bench_report_suite(suites[i], lack);
        if (!lack && (!suites[i]->alone || bench_rank() == 0)) {
            suites[i]->run(&given->options);
        } else if (lack && given->named[i] && bench_rank() == 0) {
            fprintf(stderr, "muster-bench: %s %s\n", suites[i]->name, lack);
            result = EXIT_FAILURE;
        }
        bench_rest();
    }
    bench_report_end();
    return result;
}

static bool can_do_without_mpi(const command *given)
{
    for (size_t i = 0; i < BENCH_COUNT(suites); i++)
        if (!suites[i]->alone && (given->named[i] || !given->any_named))
            return false;
    return !getenv("OMPI_COMM_WORLD_SIZE") && !getenv("PMI_SIZE") && !getenv("PMIX_RANK");
}

static bool needs_two_ranks(const command *given)
{
    for (size_t i = 0; i < BENCH_COUNT(suites); i++)
        if (!suites[i]->any_size && !suites[i]->alone && (given->named[i] || !given->any_named))
            return true;
    return false;
}

int main(int argc, char **argv)
{
    if (argc > 3 && strcmp(argv[1], BENCH_VICTIM) == 0)
        bench_be_victim(argv[2], argv[3], argc > 4);
    command given = parse(argv + 1);
    if (can_do_without_mpi(&given))
        return run_suites(&given);
    int level, size, result = EXIT_USAGE;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == 2 || !needs_two_ranks(&given))
        result = run_suites(&given);
    else if (bench_rank() == 0)
        fprintf(stderr, "muster-bench: needs 2 ranks, and has %d: mpirun -n 2 muster-bench\n",
                size);
    MPI_Finalize();
    return result;
}
