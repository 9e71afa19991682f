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
    &bench_transfer, &bench_latency, &bench_reshard,  &bench_plan,
    &bench_stream,   &bench_barrier, &bench_recovery,
};

typedef struct command {
    bench_options options;
    bool named[BENCH_COUNT(suites)], any_named;
} command;

static void print_help(void)
{
    puts("usage: mpirun -n 2 muster-bench [SUITE...] [--json] [--quick]\n\n"
         "Measures muster beside references that do the same work without it, and checks every\n"
         "byte. Ratios are of medians. With no SUITE, it runs all that can run here.\n");
    for (size_t i = 0; i < BENCH_COUNT(suites); i++)
        printf("  %-10s %s\n", suites[i]->name, suites[i]->about);
    puts("\n  --json     print one JSON object in place of the tables\n"
         "  --quick    small sizes and few rounds, to see that all works\n"
         "  --help     print this\n"
         "  --version  print the version");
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

static command parse(char **arguments)
{
    command given = {0};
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
        } else {
            name_suite(&given, word);
        }
    }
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
        const char *lack = suites[i]->lacks ? suites[i]->lacks() : NULL;
        bench_report_suite(suites[i], lack);
        if (!lack) {
            suites[i]->run(&given->options);
            bench_rest();
        } else if (given->named[i] && bench_rank() == 0) {
            fprintf(stderr, "muster-bench: %s %s\n", suites[i]->name, lack);
            result = EXIT_FAILURE;
        }
    }
    bench_report_end();
    return result;
}

int main(int argc, char **argv)
{
    if (argc > 3 && strcmp(argv[1], BENCH_VICTIM) == 0)
        bench_be_victim(argv[2], argv[3], argc > 4);
    command given = parse(argv + 1);
    int level, size, result = EXIT_USAGE;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == 2)
        result = run_suites(&given);
    else if (bench_rank() == 0)
        fprintf(stderr, "muster-bench: needs 2 ranks, and has %d: mpirun -n 2 muster-bench\n",
                size);
    MPI_Finalize();
    return result;
}
