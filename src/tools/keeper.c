#include "tools/keeper.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    EXIT_CANNOT_RUN = 127,
    SWEEP_MS = 10
};

typedef struct order {
    enum {
        START,
        SIGNAL,
        STOP
    } kind;
    int signal;
    char variables[KEEPER_VARIABLES_MAX + 1];
} order;

#define ORDER_HEAD offsetof(order, variables)

/* ---- In the keeper --------------------------------------------------------------------------- */

typedef struct watch {
    char **command;
    int64_t grace_ms;
    int socket;  /* -1 once the launcher is gone */
    pid_t group; /* the command's process, and its group; 0 once all have ended */
    int status;
    mst_time kill_at;
} watch;

static pid_t parent_of(const char *pid)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "/proc/%s/stat", pid);
    FILE *file = fopen(text, "re");
    const char *name_end = file && fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    if (file)
        fclose(file);
    return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

/* Signals the group, and the children that have left it. A group's id could be another's by now,
 * unless one of our children is still in it. */
static void signal_all(const watch *self, int number)
{
    bool group_lives = false;
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 0 || parent_of(entry->d_name) != getpid())
            continue;
        if (getpgid(pid) == self->group)
            group_lives = true;
        else
            kill(pid, number);
    }
    if (processes)
        closedir(processes);
    if (group_lives || !processes)
        kill(-self->group, number);
}

static void stop(watch *self, int number)
{
    signal_all(self, number);
    if (self->kill_at == MST_NEVER)
        self->kill_at = mst_deadline(self->grace_ms);
}

static _Noreturn void become_command(const watch *self, char *variables, pid_t keeper_pid)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (; *variables; variables += strlen(variables) + 1)
        putenv(variables);
    if (getppid() == keeper_pid)
        execvp(self->command[0], self->command);
    fprintf(stderr, "muster: cannot run \"%s\": %s\n", self->command[0], strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

static void report(watch *self, int status)
{
    self->group = 0;
    self->kill_at = MST_NEVER;
    send(self->socket, &status, sizeof status, MSG_NOSIGNAL);
}

static void start(watch *self, char *variables)
{
    pid_t keeper_pid = getpid();
    self->group = fork();
    if (self->group == 0)
        become_command(self, variables, keeper_pid);
    if (self->group > 0) {
        setpgid(self->group, 0); /* here too, since a signal may be due before it has run */
        return;
    }
    perror("muster: cannot start a process");
    report(self, W_EXITCODE(EXIT_CANNOT_RUN, 0));
}

static void reap(watch *self)
{
    int status;
    pid_t pid;
    bool command_ended = false;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        command_ended |= pid == self->group;
        self->status = pid == self->group ? status : self->status;
    }
    if (pid < 0)
        report(self, self->status);
    else if (command_ended && self->kill_at == MST_NEVER)
        stop(self, SIGTERM);
}

static void obey(watch *self)
{
    static order given;
    ssize_t size = recv(self->socket, &given, sizeof given - 1, 0);
    if (size < (ssize_t)ORDER_HEAD) {
        self->socket = -1;
        self->kill_at = mst_now();
        return;
    }
    given.variables[(size_t)size - ORDER_HEAD] = '\0';
    if (given.kind == START)
        start(self, given.variables);
    else if (self->group && given.kind == STOP)
        stop(self, given.signal);
    else if (self->group)
        signal_all(self, given.signal);
}

static int patience_ms(const watch *self)
{
    if (self->kill_at == MST_NEVER)
        return -1;
    int64_t left = mst_ms_until(self->kill_at);
    return left > INT_MAX ? INT_MAX : left > SWEEP_MS ? (int)left : SWEEP_MS;
}

/* In a session of its own, so that a signal to the launcher's group reaches the command once. */
static _Noreturn void keep(watch *self)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    int news = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    setsid();
    prctl(PR_SET_NAME, "muster-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    while (news >= 0 && (self->socket >= 0 || self->group)) {
        struct pollfd fds[] = {{self->socket, POLLIN, 0}, {news, POLLIN, 0}};
        struct signalfd_siginfo taken;
        poll(fds, 2, patience_ms(self));
        while (read(news, &taken, sizeof taken) > 0)
            continue;
        if (fds[0].revents)
            obey(self);
        if (self->group && mst_now() >= self->kill_at)
            signal_all(self, SIGKILL);
        if (self->group)
            reap(self);
    }
    _exit(EXIT_SUCCESS);
}

/* ---- In the launcher ------------------------------------------------------------------------- */

static bool is_program(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || access(path, X_OK) != 0)
        return false;
    errno = EISDIR;
    return !S_ISDIR(about.st_mode);
}

bool keeper_can_run(const char *program)
{
    if (strchr(program, '/'))
        return is_program(program);
    const char *folders = getenv("PATH");
    folders = folders ? folders : "/bin:/usr/bin";
    for (int length;; folders += length + 1) {
        char path[PATH_MAX];
        length = (int)strcspn(folders, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folders, length ? "/" : "", program);
        if (is_program(path))
            return true;
        errno = ENOENT;
        if (!folders[length])
            return false;
    }
}

bool keeper_open(keeper *self, char **command, int64_t grace_ms)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    *self = (keeper){.pid = fork(), .socket = ends[0]};
    if (self->pid == 0) {
        close(ends[0]);
        keep(&(watch){command, grace_ms, ends[1], .kill_at = MST_NEVER});
    }
    close(ends[1]);
    return self->pid > 0;
}

void keeper_close(keeper *self)
{
    enum {
        LAST_WAIT_MS = 2000
    };
    /* Its end of the socket closes when it exits, which a process stuck in the kernel holds up. */
    struct pollfd end = {.fd = self->socket};
    shutdown(self->socket, SHUT_WR);
    waitpid(self->pid, NULL, poll(&end, 1, LAST_WAIT_MS) > 0 ? 0 : WNOHANG);
    close(self->socket);
}

/* If the keeper is gone, keeper_status tells. */
static void give(const keeper *self, int kind, int number, const char *variables, size_t size)
{
    static order given;
    given.kind = kind;
    given.signal = number;
    memcpy(given.variables, variables, size);
    send(self->socket, &given, ORDER_HEAD + size, MSG_NOSIGNAL);
}

void keeper_start(const keeper *self, const char *variables, size_t size)
{
    give(self, START, 0, variables, size);
}

void keeper_signal(const keeper *self, int number)
{
    give(self, SIGNAL, number, "", 0);
}

void keeper_stop(const keeper *self, int number)
{
    give(self, STOP, number, "", 0);
}

int keeper_status(const keeper *self)
{
    int status;
    return recv(self->socket, &status, sizeof status, 0) == sizeof status ? status : -1;
}
