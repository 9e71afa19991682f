/* muster run: a launcher, which holds a place in a roster and runs a command in each generation.
 *
 * The launchers of a generation form a group. Through it they notice each other's deaths without
 * waiting for a lease, and its one operation is the vote that every command has succeeded. */
#include <cJSON.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/command.h"
#include "tools/keeper.h"
#include "tools/seat.h"
#include "tools/signals.h"

enum {
    GO_ON = -1, /* where a step returns an exit status: there is none yet */
    EXIT_SIGNALED = 128,
    LOOK_MS = 25,         /* between looks at the roster */
    RETRY_MS = 500,       /* between attempts to join again */
    UNKILLABLE_MS = 30000 /* past the grace */
};

typedef struct launcher {
    muster_roster_params params;
    uint32_t max_restarts;
    int64_t timeout_ms, grace_ms;
    bool quiet;

    muster *worker;
    muster_roster *roster;
    keeper keeper;
    seat seat;
    int signals;       /* a descriptor */
    int ending_signal; /* the first that told it to end; or 0 */
    bool running;      /* the command, or what it started */
} launcher;

#define NOTE(self, format, ...)                                                                    \
    ((self)->quiet ? 0 : fprintf(stderr, "muster: " format "\n", __VA_ARGS__))

/* ---- Signals --------------------------------------------------------------------------------- */

static int catch_signals(void)
{
    sigset_t caught =
        signals_block((const int[]){SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, 0});
    return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void forward_signals(launcher *self)
{
    for (struct signalfd_siginfo taken; read(self->signals, &taken, sizeof taken) > 0;) {
        int number = (int)taken.ssi_signo;
        if (number == SIGUSR1 || number == SIGUSR2) {
            keeper_signal(&self->keeper, number);
            continue;
        }
        keeper_stop(&self->keeper, number);
        if (!self->ending_signal)
            self->ending_signal = number;
    }
}

/* Waits for a signal or the command's end, and returns the wait status if it was that, or 0. */
static int look(launcher *self, int ms)
{
    struct pollfd fds[] = {{self->running ? self->keeper.socket : -1, POLLIN, 0},
                           {self->signals, POLLIN, 0}};
    poll(fds, 2, ms);
    forward_signals(self);
    if (!fds[0].revents)
        return 0;
    self->running = false;
    return keeper_status(&self->keeper);
}

/* ---- Getting a rank -------------------------------------------------------------------------- */

/* Its old key, or the outage, may last a while. A spare's own deadline may be all but over. */
static muster_status join_again(launcher *self)
{
    NOTE(self, "%s", muster_error());
    muster_roster_leave(self->roster);
    for (mst_time deadline = mst_deadline(self->timeout_ms);;) {
        muster_status status = muster_roster_join(self->worker, &self->params, &self->roster);
        if (status != MUSTER_ERR_ETCD && status != MUSTER_ERR_ID_NOT_UNIQUE)
            return status == MUSTER_OK ? MUSTER_PENDING : status;
        look(self, RETRY_MS);
        if (self->ending_signal || mst_now() >= deadline)
            return status;
    }
}

/* As opposed to running, or to an end that this member is about to hear of. */
static bool is_between_generations(const launcher *self)
{
    char *json = NULL;
    muster_roster_show(self->worker, self->params.id, MUSTER_JSON, NULL, &json);
    cJSON *report = cJSON_Parse(json);
    const char *state = cJSON_GetStringValue(cJSON_GetObjectItem(report, "state"));
    bool between = !state || strcmp(state, "forming") == 0 || strcmp(state, "changing") == 0;
    cJSON_Delete(report);
    muster_free(json);
    return between;
}

static int time_out(const launcher *self)
{
    char *text = NULL;
    muster_roster_show(self->worker, self->params.id, MUSTER_TEXT, NULL, &text);
    int result = command_fail(MUSTER_ERR_TIMEOUT, "no generation formed in time: %s",
                              text ? text : muster_error());
    muster_free(text);
    return result;
}

static int await_view(launcher *self, const muster_view **view)
{
    char data[SEAT_JSON_ROOM];
    seat_write(&self->seat, data);
    bool spare = false; /* at the last deadline: then this may be only a short change */
    for (mst_time deadline = mst_deadline(self->timeout_ms);;) {
        muster_status status = muster_roster_next(self->roster, data, LOOK_MS, view);
        if (status == MUSTER_ERR_EXPIRED)
            status = join_again(self);
        forward_signals(self);
        if (self->ending_signal)
            return EXIT_SIGNALED + self->ending_signal;
        if (status == MUSTER_OK)
            return GO_ON;
        if (status != MUSTER_PENDING)
            return status == MUSTER_ERR_ALREADY_COMPLETED ? EXIT_SUCCESS : command_finish(status);
        if (mst_now() < deadline)
            continue;
        bool between = is_between_generations(self);
        if (between && !spare)
            return time_out(self);
        spare = !between;
        deadline = mst_deadline(self->timeout_ms);
    }
}

/* ---- Counting failures ----------------------------------------------------------------------- */

enum {
    NO_GROUP = -2 /* in place of a wait status */
};

static void describe_failure(int failure, char *text, size_t room)
{
    if (failure == NO_GROUP)
        snprintf(text, room, "could not start, as the launchers formed no group");
    else if (WIFSIGNALED(failure))
        snprintf(text, room, "was ended by signal %d (%s)", WTERMSIG(failure),
                 strsignal(WTERMSIG(failure)));
    else
        snprintf(text, room, "exited with status %d", WEXITSTATUS(failure));
}

/* Commands also fail because a member has come or gone, and that costs no restart. */
static int count_restart(launcher *self, const muster_view *view, const seat *seats)
{
    int culprit = -1;
    for (int rank = view->count - 1; rank >= 0; rank--) {
        culprit = seats[rank].failure ? rank : culprit;
        if (seats[rank].restarts > self->seat.restarts)
            self->seat.restarts = seats[rank].restarts;
    }
    if (culprit < 0 || *view->joined || *view->left)
        return GO_ON;
    if ((uint32_t)self->seat.restarts++ < self->max_restarts)
        return GO_ON;
    char how[128], reason[512];
    describe_failure(seats[culprit].failure, how, sizeof how);
    snprintf(reason, sizeof reason, "the command of rank %d (%s) %s, after %d restarts", culprit,
             view->members[culprit].id, how, self->seat.restarts - 1);
    muster_roster_abort(self->roster, reason);
    return command_fail(MUSTER_ERR_ABORTED, "%s", reason);
}

/* ---- One generation -------------------------------------------------------------------------- */

static int prepare(launcher *self, const muster_view *view, char *variables, size_t *size)
{
    seat *seats = calloc((size_t)view->count, sizeof *seats);
    if (!seats)
        return command_fail(MUSTER_ERR_RESOURCE, "out of memory");
    int result = GO_ON;
    for (int rank = 0; rank < view->count && result == GO_ON; rank++)
        if (!seat_read(&seats[rank], view->members[rank].data))
            result = command_fail(MUSTER_ERR_MISMATCH, "member \"%s\" is no `muster run`",
                                  view->members[rank].id);
    if (result == GO_ON)
        result = count_restart(self, view, seats);
    if (result == GO_ON && !(*size = seat_variables(seats, view, variables, KEEPER_VARIABLES_MAX)))
        result = command_fail(MUSTER_ERR_LIMIT, "the hosts' names do not fit in MUSTER_HOSTS");
    free(seats);
    return result;
}

static int stop_command(launcher *self)
{
    if (!self->ending_signal)
        keeper_stop(&self->keeper, SIGTERM);
    mst_time limit =
        self->grace_ms == MUSTER_FOREVER ? MST_NEVER : mst_deadline(self->grace_ms + UNKILLABLE_MS);
    while (self->running && mst_now() < limit)
        look(self, RETRY_MS);
    if (self->running)
        return command_fail(MUSTER_ERR_TIMEOUT, "a process of the command outlasts SIGKILL");
    return self->ending_signal ? EXIT_SIGNALED + self->ending_signal : GO_ON;
}

static bool is_interrupted(const launcher *self)
{
    return self->ending_signal || muster_roster_changed(self->roster);
}

static int vote(launcher *self, muster_group *group)
{
    muster_options options = {.size = sizeof options, .timeout_ms = MUSTER_FOREVER};
    muster_request *request;
    muster_status status = muster_copy(group, NULL, 0, &options, &request);
    if (status != MUSTER_OK)
        return command_finish(status);
    while ((status = muster_wait(request, LOOK_MS)) == MUSTER_PENDING && !is_interrupted(self))
        forward_signals(self);
    muster_request_free(request);
    if (status != MUSTER_OK)
        return stop_command(self);
    if (muster_roster_finish(self->roster) != MUSTER_OK)
        NOTE(self, "the commands have succeeded, but the spares were not told: %s", muster_error());
    return EXIT_SUCCESS;
}

static int supervise(launcher *self, muster_group *group)
{
    int status = 0;
    while (self->running && !is_interrupted(self))
        status = look(self, LOOK_MS);
    if (status < 0)
        return command_fail(MUSTER_ERR_RESOURCE, "the process that runs the command was killed");
    if (is_interrupted(self))
        return stop_command(self);
    if (status == 0)
        return vote(self, group);
    char how[128];
    describe_failure(status, how, sizeof how);
    NOTE(self, "the command %s", how);
    self->seat.failure = status;
    return GO_ON;
}

static muster_group *form_group(launcher *self, const muster_view *view)
{
    muster_group *group;
    muster_status status = muster_group_from_view(self->worker, view, "launchers", NULL, &group);
    self->seat.failure = status == MUSTER_OK ? 0 : NO_GROUP;
    if (status != MUSTER_OK)
        NOTE(self, "generation %" PRIu64 " formed no group: %s", view->generation, muster_error());
    return group;
}

static int serve_generation(launcher *self)
{
    static char variables[KEEPER_VARIABLES_MAX];
    size_t size = 0;
    const muster_view *view = NULL;
    int port_holder = seat_reserve_port(&self->seat);
    if (port_holder < 0)
        return command_fail(MUSTER_ERR_RESOURCE, "cannot find a free port: %s", strerror(errno));
    int result = await_view(self, &view);
    if (result == GO_ON)
        result = prepare(self, view, variables, &size);
    muster_group *group = result == GO_ON ? form_group(self, view) : NULL;
    close(port_holder);
    if (!group)
        return result;

    NOTE(self, "generation %" PRIu64 ": rank %d of %d", view->generation, view->rank, view->count);
    keeper_start(&self->keeper, variables, size);
    self->running = true;
    result = supervise(self, group);
    muster_group_destroy(group);
    return result;
}

/* ---- The command ----------------------------------------------------------------------------- */

static int launch(launcher *self)
{
    muster_status status = muster_open(NULL, &self->worker);
    if (status == MUSTER_OK)
        status = muster_roster_join(self->worker, &self->params, &self->roster);
    int result = status == MUSTER_OK ? GO_ON : command_finish(status);
    if (result == GO_ON && (self->signals = catch_signals()) < 0)
        result = command_fail(MUSTER_ERR_RESOURCE, "cannot catch signals: %s", strerror(errno));
    while (result == GO_ON)
        result = serve_generation(self);
    muster_roster_leave(self->roster);
    muster_close(self->worker);
    return result;
}

static int run(const command *about, char **arguments)
{
    launcher self = {.params = {.size = sizeof self.params, .settle_ms = 3000},
                     .max_restarts = 3,
                     .timeout_ms = 600000,
                     .grace_ms = 10000};
    muster_roster_params *params = &self.params;
    const char *address = NULL;
    char **words = NULL;
    const command_option options[] = {
        {"ID", OPTION_OPERAND, &params->id, .help = "the roster's id", .required = true},
        {"min", OPTION_COUNT, &params->min, "N", "the fewest members to run with",
         .required = true},
        {"max", OPTION_COUNT, &params->max, "N", .help = "the most; others wait as spares"},
        {"multiple-of", OPTION_COUNT, &params->multiple_of, "N",
         .help = "keep the size a multiple of this"},
        {"settle", OPTION_DURATION, &params->settle_ms, "T",
         .help = "once enough have come, wait this long for more (default: 3s)"},
        {"as", OPTION_TEXT, &params->member_id, "MEMBER_ID",
         .help = "this member's id (default: host, process id and a random part)"},
        {"address", OPTION_TEXT, &address, "HOST",
         .help = "how the other commands reach this host (default: its name)"},
        {"max-restarts", OPTION_COUNT, &self.max_restarts, "N",
         .help = "how often failed commands start again (default: 3)"},
        {"grace", OPTION_DURATION, &self.grace_ms, "T",
         .help = "the time between SIGTERM and SIGKILL (default: 10s)"},
        {"timeout", OPTION_TIMEOUT, &self.timeout_ms, "T",
         .help = "give up when no generation has run for this long (default: 10m)"},
        {"quiet", OPTION_FLAG, &self.quiet, .help = "print only why it fails"},
        {"COMMAND", OPTION_REST, &words, .help = "the program, and its arguments",
         .required = true},
        {0},
    };
    command_parse(about, arguments, options);
    if (!seat_set_address(&self.seat, address))
        return command_misuse(about, "--address needs a host name or an IP address, not \"%s\"",
                              address ? address : "");
    if (!keeper_can_run(*words))
        return command_fail(MUSTER_ERR_NOT_FOUND, "cannot run \"%s\": %s", *words, strerror(errno));

    if (!keeper_open(&self.keeper, words, self.grace_ms))
        return command_fail(MUSTER_ERR_RESOURCE, "cannot start a process: %s", strerror(errno));
    int result = launch(&self);
    keeper_close(&self.keeper);
    return result;
}

const command run_command = {
    "run", "run a command in each generation of a roster",
    "Joins the roster, and runs COMMAND with RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE,\n"
    "MASTER_ADDR, MASTER_PORT, MUSTER_GENERATION and MUSTER_HOSTS set. When a member comes or\n"
    "goes, or a command fails, all commands are stopped and start again. Once all have succeeded,\n"
    "every launcher exits 0, the spares too.\n",
    run};
