#include "support/etcd.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/buffer.h"
#include "util/clock.h"

#define PATIENCE (30 * MST_SECOND)
#define ROOM_ON_TMPFS (UINT64_C(1) << 30) /* a node sets 128 MiB aside for its log */
#define TEXT(...) (snprintf(text_room, sizeof text_room, __VA_ARGS__), text_room)

enum {
    NODES_MAX = 3,
    PATH_ROOM = 256,
    POLL_US = 5000
};

typedef struct node {
    pid_t pid;
    int port, peer_port, reserved[2];
    char url[PATH_ROOM];
    proxy *peer_proxy; /* the other nodes reach it through this */
} node;

struct etcd_cluster {
    etcd_options options;
    char folder[PATH_ROOM];
    pid_t janitor;
    int janitors_pipe;
    node nodes[NODES_MAX];
};

static char text_room[4 * PATH_ROOM];

/* ---- Processes ------------------------------------------------------------------------------- */

/* The child dies with this thread, or else has a session of its own and outlives it. */
static pid_t spawn(const char *const *arguments, int input, int output, bool outlives)
{
    pid_t pid = fork();
    if (pid < 0)
        err(EXIT_FAILURE, "cannot start %s", arguments[0]);
    if (pid > 0)
        return pid;
    if (outlives)
        setsid();
    else
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(input < 0 ? open("/dev/null", O_RDONLY) : input, STDIN_FILENO);
    dup2(output < 0 ? open("/dev/null", O_WRONLY) : output, STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    execvp(arguments[0], (char *const *)arguments);
    _exit(EXIT_FAILURE);
}

/* Its stdout and stderr are in `*output` until the next call. */
static bool succeeds(const char *const *arguments, const char **output)
{
    static mst_buffer text;
    int fds[2], status = 0;
    if (pipe2(fds, O_CLOEXEC))
        err(EXIT_FAILURE, "cannot start %s", arguments[0]);
    pid_t pid = spawn(arguments, -1, fds[1], false);
    close(fds[1]);
    mst_buffer_clear(&text);
    mst_put(&text, "", 0);
    char chunk[BUFSIZ];
    for (ssize_t size; (size = read(fds[0], chunk, sizeof chunk)) > 0;)
        mst_put(&text, chunk, (size_t)size);
    close(fds[0]);
    if (text.size && text.data[text.size - 1] == '\n')
        text.data[text.size - 1] = '\0';
    *output = text.data;
    return waitpid(pid, &status, 0) == pid && status == 0;
}

static bool shell(const char *script, const char *folder, const char **output)
{
    return succeeds((const char *const[]){"sh", "-ec", script, folder, NULL}, output);
}

const char *etcdctl_run(const char *const *arguments)
{
    static const char *output; /* or gcc 12 takes its value for a pointer to it */
    if (!succeeds(arguments, &output))
        errx(EXIT_FAILURE, "etcdctl %s failed: %s", arguments[1], output);
    return output;
}

static long long number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

int etcd_count(const char *prefix)
{
    const char *reply = etcdctl("get", "--prefix", "--keys-only", "--limit=1", "-wjson", prefix);
    return (int)number_after(reply, "\"count\":");
}

void etcd_await_count(const char *prefix, int count)
{
    for (mst_time end = mst_now() + PATIENCE; etcd_count(prefix) != count; usleep(2 * POLL_US))
        if (mst_now() > end)
            errx(EXIT_FAILURE, "etcd has %d keys under %s, not %d", etcd_count(prefix), prefix,
                 count);
}

void etcd_advance(int revisions)
{
    while (revisions--)
        etcdctl("put", "filler", "0");
}

/* Two writes come first, since a watch may still start at the revision of the compaction. */
void etcd_compact(void)
{
    etcdctl("put", "filler", "1");
    long long revision = number_after(etcdctl("put", "filler", "2", "-wjson"), "\"revision\":");
    etcdctl("compact", "--physical", TEXT("%lld", revision));
}

void etcd_require(void)
{
    const char *output;
    if (shell("command -v etcd; command -v etcdctl; command -v openssl", "sh", &output))
        return;
    puts(
        "1..0 # SKIP needs etcd, etcdctl and openssl (on Debian: etcd-server etcd-client openssl)");
    exit(EXIT_SUCCESS);
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

static void put_peers(mst_buffer *script, const etcd_cluster *cluster, int index)
{
    mst_put_text(script, " --initial-advertise-peer-urls=%s --initial-cluster=",
                 proxy_url(cluster->nodes[index].peer_proxy));
    for (int i = 0; i < cluster->options.nodes; i++)
        mst_put_text(script, "%sn%d=%s", i ? "," : "", i, proxy_url(cluster->nodes[i].peer_proxy));
    mst_put_text(script, " --heartbeat-interval=50 --election-timeout=500 --pre-vote");
}

static void launch(etcd_cluster *cluster, int index)
{
    node *self = &cluster->nodes[index];
    mst_buffer script = {0};
    mst_put_text(&script,
                 "cd \"$0\"; exec >>n%d.log 2>&1 env -i PATH=\"$PATH\" "
                 "ETCD_UNSUPPORTED_ARCH=\"$(uname -m | sed s/aarch64/arm64/)\" etcd --name=n%d "
                 "--bcrypt-cost=4 --listen-client-urls=%s --advertise-client-urls=%s "
                 "--listen-peer-urls=http://127.0.0.1:%d",
                 index, index, self->url, self->url, self->peer_port);
    if (self->peer_proxy)
        put_peers(&script, cluster, index);
    else
        mst_put_text(&script,
                     " --initial-advertise-peer-urls=http://127.0.0.1:%d --initial-cluster="
                     "n0=http://127.0.0.1:%d --heartbeat-interval=10 --election-timeout=100",
                     self->peer_port, self->peer_port);
    if (cluster->options.tls)
        mst_put_text(&script, " --cert-file=server.pem --key-file=server.key --client-cert-auth "
                              "--trusted-ca-file=ca.pem");
    self->pid = spawn((const char *const[]){"sh", "-ec", script.data, cluster->folder, NULL}, -1,
                      -1, false);
    mst_buffer_free(&script);
}

/* Runs `etcdctl ARGUMENTS` against one node. */
static bool ask_node(const node *self, const char *arguments, const char **output)
{
    return shell(TEXT("ETCDCTL_ENDPOINTS=$0 exec etcdctl %s", arguments), self->url, output);
}

/* The port comes first, since etcdctl waits a second before it dials again. */
static bool serves(const node *self)
{
    const char *output;
    int fd = connect_port(self->port);
    if (fd >= 0)
        close(fd);
    return fd >= 0 && ask_node(self, "get health", &output);
}

static void await_node(const etcd_cluster *cluster, int index)
{
    const node *self = &cluster->nodes[index];
    for (mst_time end = mst_now() + PATIENCE; !serves(self); usleep(POLL_US)) {
        if (mst_now() < end && waitpid(self->pid, NULL, WNOHANG) == 0)
            continue;
        const char *log;
        shell(TEXT("tail \"$0\"/n%d.log", index), cluster->folder, &log);
        errx(EXIT_FAILURE, "etcd does not serve:\n%s", log);
    }
}

void etcd_kill(etcd_cluster *cluster, int index)
{
    node *self = &cluster->nodes[index];
    if (self->pid && kill(self->pid, SIGKILL) == 0)
        waitpid(self->pid, NULL, 0);
    self->pid = 0;
}

void etcd_restart(etcd_cluster *cluster, int index)
{
    etcd_kill(cluster, index);
    launch(cluster, index);
    await_node(cluster, index);
}

void etcd_freeze(etcd_cluster *cluster, bool frozen)
{
    pid_t pid = cluster->nodes[0].pid;
    if (kill(pid, frozen ? SIGSTOP : SIGCONT) || (frozen && waitpid(pid, NULL, WUNTRACED) != pid))
        err(EXIT_FAILURE, "cannot signal etcd");
}

void etcd_snapshot(etcd_cluster *cluster)
{
    etcdctl("snapshot", "save", TEXT("%s/snapshot", cluster->folder));
}

void etcd_restore(etcd_cluster *cluster)
{
    const char *output;
    etcd_kill(cluster, 0);
    if (!shell(TEXT("cd \"$0\"; rm -r n0.etcd; peer=http://127.0.0.1:%d; "
                    "$(command -v etcdutl || echo etcdctl) snapshot restore snapshot --name=n0 "
                    "--initial-cluster=n0=$peer --initial-advertise-peer-urls=$peer",
                    cluster->nodes[0].peer_port),
               cluster->folder, &output))
        errx(EXIT_FAILURE, "cannot restore etcd: %s", output);
    etcd_restart(cluster, 0);
}

int etcd_leader(etcd_cluster *cluster)
{
    for (mst_time end = mst_now() + PATIENCE; mst_now() < end; usleep(POLL_US))
        for (int i = 0; i < cluster->options.nodes; i++) {
            const char *status;
            if (cluster->nodes[i].pid && ask_node(&cluster->nodes[i], "endpoint status", &status) &&
                strstr(status, ", true, "))
                return i;
        }
    errx(EXIT_FAILURE, "etcd has no leader");
}

/* Nodes dial each other both ways, and every request names its sender's address. */
void etcd_isolate(etcd_cluster *cluster, int index)
{
    const char *sender = TEXT(": %s\r\n", proxy_url(cluster->nodes[index].peer_proxy));
    for (int i = 0; i < cluster->options.nodes; i++)
        proxy_set_for(cluster->nodes[i].peer_proxy, PROXY_CUT, i == index ? "" : sender);
}

int etcd_port(const etcd_cluster *cluster, int index)
{
    return cluster->nodes[index].port;
}

const char *etcd_url(const etcd_cluster *cluster, int index)
{
    return cluster->nodes[index].url;
}

/* ---- The cluster ----------------------------------------------------------------------------- */

/* The janitor removes the folder once its pipe closes, even if this process was killed. */
static void make_folder(etcd_cluster *cluster)
{
    struct statvfs shm;
    bool roomy = statvfs("/dev/shm", &shm) == 0 && access("/dev/shm", W_OK) == 0 &&
                 shm.f_bavail * shm.f_frsize > ROOM_ON_TMPFS;
    const char *elsewhere = getenv("TMPDIR");
    snprintf(cluster->folder, PATH_ROOM, "%s/muster-etcd-XXXXXX",
             roomy ? "/dev/shm" : (elsewhere ? elsewhere : "/tmp"));
    int fds[2];
    if (!mkdtemp(cluster->folder) || pipe2(fds, O_CLOEXEC))
        err(EXIT_FAILURE, "cannot make %s", cluster->folder);
    const char *const script[] = {"sh", "-c", "read -r _; rm -rf -- \"$0\"", cluster->folder, NULL};
    cluster->janitor = spawn(script, fds[0], -1, true);
    cluster->janitors_pipe = fds[1];
    close(fds[0]);
}

/* The certificates have no common name: with auth on, the gateway refuses a client that has one. */
static void make_certificates(const etcd_cluster *cluster)
{
    static const char script[] =
        "cd \"$0\"; new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes';"
        "echo subjectAltName=IP:127.0.0.1 >names;"
        "$new -x509 -subj /O=authority -keyout ca.key -out ca.pem;"
        "for who in server client; do $new -subj /O=$who -keyout $who.key | openssl x509 -req "
        "-CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out $who.pem; done";
    static const char *const variables[][3] = {
        {"ca.pem", "MUSTER_ETCD_AUTH_CA", "ETCDCTL_CACERT"},
        {"client.pem", "MUSTER_ETCD_AUTH_CLIENT_CERT", "ETCDCTL_CERT"},
        {"client.key", "MUSTER_ETCD_AUTH_CLIENT_KEY", "ETCDCTL_KEY"}};
    const char *output;
    if (!shell(script, cluster->folder, &output))
        errx(EXIT_FAILURE, "cannot make certificates: %s", output);
    for (int i = 0; i < 3; i++)
        for (int name = 1; name < 3; name++)
            setenv(variables[i][name], TEXT("%s/%s", cluster->folder, variables[i][0]), 1);
}

static void enable_auth(void)
{
    etcdctl("user", "add", ETCD_USER ":" ETCD_PASSWORD);
    etcdctl("user", "grant-role", ETCD_USER, "root");
    etcdctl("auth", "enable");
    setenv("ETCDCTL_USER", ETCD_USER ":" ETCD_PASSWORD, 1);
    setenv("MUSTER_ETCD_AUTH_USERNAME", ETCD_USER, 1);
    setenv("MUSTER_ETCD_AUTH_PASSWORD", ETCD_PASSWORD, 1);
}

static void place_nodes(etcd_cluster *cluster)
{
    mst_buffer endpoints = {0};
    for (int i = 0; i < cluster->options.nodes; i++) {
        node *self = &cluster->nodes[i];
        self->reserved[0] = reserve_port(&self->port);
        self->reserved[1] = reserve_port(&self->peer_port);
        snprintf(self->url, PATH_ROOM, "http%s://127.0.0.1:%d", cluster->options.tls ? "s" : "",
                 self->port);
        mst_put_text(&endpoints, "%s%s", i ? "," : "", self->url);
        if (cluster->options.nodes > 1)
            self->peer_proxy = proxy_start(self->peer_port);
    }
    if (!endpoints.data)
        abort();
    setenv("MUSTER_ETCD_ENDPOINTS", endpoints.data, 1);
    setenv("ETCDCTL_ENDPOINTS", endpoints.data, 1);
    setenv("ETCDCTL_API", "3", 1);
    setenv("ETCDCTL_DIAL_TIMEOUT", "20s", 1);
    setenv("ETCDCTL_COMMAND_TIMEOUT", "20s", 1);
    mst_buffer_free(&endpoints);
}

etcd_cluster *etcd_start(const etcd_options *options)
{
    etcd_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster || (options && options->nodes > NODES_MAX))
        errx(EXIT_FAILURE, "cannot start that etcd");
    cluster->options = options ? *options : (etcd_options){0};
    cluster->options.nodes += !cluster->options.nodes;
    make_folder(cluster);
    if (cluster->options.tls)
        make_certificates(cluster);
    place_nodes(cluster);
    for (int i = 0; i < cluster->options.nodes; i++)
        launch(cluster, i);
    for (int i = 0; i < cluster->options.nodes; i++)
        await_node(cluster, i);
    if (cluster->options.auth)
        enable_auth();
    return cluster;
}

void etcd_stop(etcd_cluster *cluster)
{
    if (!cluster)
        return;
    for (int i = 0; i < cluster->options.nodes; i++) {
        etcd_kill(cluster, i);
        proxy_stop(cluster->nodes[i].peer_proxy);
        close(cluster->nodes[i].reserved[0]);
        close(cluster->nodes[i].reserved[1]);
    }
    if (write(cluster->janitors_pipe, "\n", 1) == 1)
        waitpid(cluster->janitor, NULL, 0);
    close(cluster->janitors_pipe);
    free(cluster);
}

etcd_cluster *shared_etcd;

void etcd_start_shared(void)
{
    shared_etcd = etcd_start(NULL);
}

void etcd_stop_shared(void)
{
    etcd_stop(shared_etcd);
}

void etcd_empty(void)
{
    etcdctl("del", "--prefix", "");
}
