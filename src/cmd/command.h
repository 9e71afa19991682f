/* The frame of the `muster` command: its subcommands, their options, and how they fail. */
#ifndef MUSTER_COMMAND_H
#define MUSTER_COMMAND_H

#include <muster.h>

#include "cmd/options.h"

enum {
    EXIT_USAGE = 2
};

/* main.c lists them all. */
typedef struct command {
    const char *name;    /* one word or two: "barrier lead" */
    const char *summary; /* a line for `muster --help` */
    const char *details; /* for its own --help: whole lines */
    /* `arguments` follow the name, and end with NULL. Returns the exit status. */
    int (*run)(const struct command *self, char **arguments);
} command;

extern const command info_command;
extern const command barrier_lead_command, barrier_join_command;
extern const command barrier_show_command, barrier_clear_command;
extern const command roster_show_command, run_command;
extern const command store_list_command, store_verify_command, store_trim_command,
    store_drop_command;
extern const command checkpoint_list_command, checkpoint_show_command, checkpoint_verify_command,
    checkpoint_export_command, checkpoint_prune_command;

/* See options_parse. Exits after --help, or a usage error. */
void command_parse(const command *self, char **arguments, const command_option *options);

/* Each prints on stderr, and returns the exit status. `self` may be NULL. */
int command_misuse(const command *self, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int command_fail(muster_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The same for a file, by an errno. `name` is "" for the folder itself. */
int command_cannot(const char *verb, const char *folder, const char *name, int cause);

/* The exit status for a call's result. It prints muster_error(), or else flushes stdout. */
int command_finish(muster_status status);

/* Prints what a call such as muster_info has handed over, frees it, and finishes. */
int command_print(muster_status status, char *text);

/* The payload that --data stands for: JSON text, @FILE, or - for stdin. NULL stays NULL. The caller
 * frees `*data`. Returns the exit status. */
int command_read_data(const char *given, char **data);

#endif
