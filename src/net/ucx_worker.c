/* UCX's context and worker, and their place in the loop. */
#include <ctype.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/epoll.h>

#include "net/internal.h"
#include "net/sockets.h"
#include "util/fork.h"
#include "util/hash.h"
#include "util/segment.h"

#define GOODBYE_TIME (500 * MST_MS)
#define QUIET_PERIOD (10 * MST_US)

enum {
    TCP_SEGMENT = 260 << 10, /* holds a chunk whole, which is up to four times faster than parts */
    QUIET_POLLS = 64,
    WORKER_FDS_MAX = 128 /* on a host with many NICs */
};

/* UCX has one thread for all of a process's contexts, and a forked child believes that it has it.
 */
static atomic_uint contexts, contexts_lineage;

static muster_status ucx_failed(mst_error *error, const char *step, ucs_status_t status)
{
    if (status == UCS_ERR_NO_DEVICE)
        return mst_fail(error, MUSTER_ERR_TRANSPORT,
                        "UCX finds no transport: add tcp to UCX_TLS, and one of this host's "
                        "devices to UCX_NET_DEVICES");
    /* It has closed what it had opened, and has no status for a lack of descriptors. */
    if (status != UCS_ERR_INVALID_PARAM && status != UCS_ERR_NO_MEMORY)
        MST_TRY(mst_sockets_check(WORKER_FDS_MAX, error));
    return mst_fail(error, MUSTER_ERR_TRANSPORT, "UCX cannot %s: %s (see UCX_TLS, UCX_NET_DEVICES)",
                    step, ucs_status_string(status));
}

/* ---- UCX's settings -------------------------------------------------------------------------- */

static const char *users_tcp_setting(const char *name)
{
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_TCP_%s", name);
    if (getenv(variable))
        return getenv(variable);
    snprintf(variable, sizeof variable, "UCX_%s", name);
    return getenv(variable);
}

static unsigned ucx_release(void)
{
    unsigned major, minor, patch;
    ucp_get_version(&major, &minor, &patch);
    return 100 * major + minor;
}

/* Before 1.17 a transport's setting goes without its prefix, and is ignored with it. */
static ucs_status_t set_tcp(ucp_config_t *config, const char *name, const char *value)
{
    char key[64];
    snprintf(key, sizeof key, "%s%s", ucx_release() < 117 ? "" : "TCP_", name);
    return ucp_config_modify(config, key, value);
}

/* As UCX writes sizes: 8192, 256K or 1mb. Its own parser's header is not C11. */
static bool parse_size(const char *text, size_t *bytes)
{
    char *unit;
    unsigned long long number = strtoull(text, &unit, 10);
    bool has_number = unit != text;
    unit += strspn(unit, " ");
    const char *scales = "KMG",
               *scale = *unit ? strchr(scales, toupper((unsigned char)*unit)) : NULL;
    unsigned shift = scale ? 10 * (unsigned)(scale - scales + 1) : 0;
    unit += scale != NULL;
    *bytes = (size_t)number << shift;
    return has_number && number <= (uint32_t)INT32_MAX >> shift &&
           (!*unit || strcasecmp(unit, "B") == 0);
}

/* The user's value wins, and is set too: then it is certain that the address tells the truth. */
static muster_status set_segment(ucp_config_t *config, const char *name, uint32_t *size,
                                 mst_error *error)
{
    const char *given = users_tcp_setting(name);
    size_t bytes = TCP_SEGMENT;
    if (given && !parse_size(given, &bytes))
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "UCX_TCP_%s is \"%s\": expected a size such as 256K", name, given);
    *size = (uint32_t)bytes;
    char value[32];
    snprintf(value, sizeof value, "%zu", bytes);
    ucs_status_t status = set_tcp(config, name, value);
    return status == UCS_OK ? MUSTER_OK : ucx_failed(error, "set its segment size", status);
}

static bool has_rdma_device(void)
{
    glob_t devices = {0};
    bool found = glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &devices) == 0;
    globfree(&devices);
    return found;
}

static muster_status configure_gets(mst_link *link, ucp_config_t *config, mst_error *error)
{
    const char *rails = getenv("UCX_MAX_RMA_RAILS");
    link->gets = mst_get_rules_for(&(mst_ucx_setup){
        .release = ucx_release(),
        .has_rdma_device = link->address.paths & MST_NIC_PATHS && has_rdma_device(),
        .proto_enable = getenv("UCX_PROTO_ENABLE"),
        .max_rma_rails = rails ? rails : getenv("UCX_MAX_RMA_LANES"),
        .rndv_thresh = getenv("UCX_RNDV_THRESH")});
    char value[16];
    snprintf(value, sizeof value, "%u", link->gets.rails);
    ucs_status_t status =
        link->gets.set_rails ? ucp_config_modify(config, "MAX_RMA_RAILS", value) : UCS_OK;
    if (status == UCS_OK && link->gets.no_rndv)
        status = ucp_config_modify(config, "RNDV_THRESH", "inf");
    return status == UCS_OK ? MUSTER_OK : ucx_failed(error, "set up its remote reads", status);
}

static muster_status configure(mst_link *link, ucp_config_t *config, mst_error *error)
{
    mst_address *own = &link->address;
    MST_TRY(set_segment(config, "RX_SEG_SIZE", &own->receive_segment, error));
    MST_TRY(set_segment(config, "TX_SEG_SIZE", &own->send_segment, error));
    if (own->send_segment > own->receive_segment)
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "UCX_TCP_TX_SEG_SIZE is %u bytes, above UCX_TCP_RX_SEG_SIZE at %u: set "
                        "both, or neither",
                        own->send_segment, own->receive_segment);
    /* A blocking connect to a lost host would stall every other peer. */
    if (!users_tcp_setting("CONN_NB"))
        set_tcp(config, "CONN_NB", "y");
    /* UCX aborts if one event of a batch has us write to a dead peer, and a later one is that
     * peer's. */
    if (!users_tcp_setting("MAX_POLL"))
        set_tcp(config, "MAX_POLL", "1");
    return configure_gets(link, config, error);
}

static muster_status open_context(mst_link *link, mst_error *error)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return ucx_failed(error, "read its settings", status);
    muster_status result = configure(link, config, error);
    if (result == MUSTER_OK) {
        ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                               .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
        status = ucp_init(&params, config, &link->context);
        contexts += status == UCS_OK;
        if (status != UCS_OK)
            result = ucx_failed(error, "start", status);
    }
    ucp_config_release(config);
    return result;
}

/* ---- The worker ------------------------------------------------------------------------------ */

/* Each look at UCX is a system call, which a quiet link would add to every turn of a verdict. */
static bool should_poll(mst_link *link)
{
    if (++link->quiet < QUIET_POLLS)
        return true;
    mst_time now = mst_now();
    if (now < link->next_poll)
        return false;
    link->next_poll = now + QUIET_PERIOD;
    return true;
}

static bool poll_ucx(mst_poller *poller)
{
    mst_link *link = MST_OWNER(poller, mst_link, poller);
    link->polling = true;
    bool worked = mst_wire_read_inbox(link);
    if (should_poll(link)) {
        mst_sockets_claim(true);
        worked |= ucp_worker_progress(link->worker) != 0;
        mst_sockets_claim(false);
    }
    link->quiet = worked ? 0 : link->quiet;
    link->polling = false;
    return worked;
}

static mst_rest rest_ucx(mst_poller *poller)
{
    mst_link *link = MST_OWNER(poller, mst_link, poller);
    link->next_poll = 0;
    if (!mst_list_empty(&link->inbox))
        return MST_STAY;
    mst_sockets_claim(true);
    ucs_status_t status = ucp_worker_arm(link->worker);
    mst_sockets_claim(false);
    if (status == UCS_ERR_BUSY)
        return MST_STAY;
    return status == UCS_OK ? MST_SLEEP : MST_NAP;
}

static muster_status open_worker(mst_link *link, mst_error *error)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = MST_AM_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = mst_wire_receive,
        .arg = link};
    size_t size = 0;
    ucs_status_t status = ucp_worker_create(link->context, &params, &link->worker);
    if (status == UCS_OK)
        status = ucp_worker_set_am_recv_handler(link->worker, &handler);
    if (status == UCS_OK)
        status = ucp_worker_get_efd(link->worker, &link->watch.fd);
    if (status == UCS_OK)
        status = ucp_worker_get_address(link->worker, &link->ucx_address, &size);
    if (status != UCS_OK)
        return ucx_failed(error, "make a worker", status);
    link->address.ucx = mst_reader_of(link->ucx_address, size);

    link->poller = (mst_poller){.poll = poll_ucx, .rest = rest_ucx};
    mst_poller_start(link->loop, &link->poller);
    return mst_watch_start(link->loop, &link->watch, EPOLLIN, error);
}

static muster_status start_ucx(mst_link *link, mst_error *error)
{
    if (contexts && contexts_lineage != mst_lineage())
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED,
                        "UCX cannot run in a process that was forked while it ran: fork before "
                        "muster_open, or start the process afresh");
    contexts_lineage = mst_lineage();
    MST_TRY(mst_sockets_acquire(error));
    link->started = true;
    mst_sockets_claim(true);
    bool failed = open_context(link, error) || open_worker(link, error);
    mst_sockets_claim(false);
    return failed ? error->status : mst_sockets_check(0, error);
}

muster_status mst_link_create(mst_loop *loop, const mst_settings *settings, mst_stats *stats,
                              mst_link **result, mst_error *error)
{
    mst_link *link = malloc(sizeof *link);
    if (!link)
        return mst_no_memory(error);
    *link = (mst_link){.loop = loop,
                       .stats = stats,
                       .last_port = mst_random() >> 2,
                       .address = {.id = mst_random(),
                                   .secret = mst_random(),
                                   .domain = mst_segment_domain(),
                                   .paths = settings->paths}};
    mst_list_init(&link->conns);
    mst_list_init(&link->inbox);
    mst_list_init(&link->strays);
    mst_list_init(&link->spare_chunks);
    mst_list_init(&link->rdma_rings);
    if (start_ucx(link, error)) {
        mst_link_destroy(link);
        return error->status;
    }
    *result = link;
    return MUSTER_OK;
}

mst_buffer *mst_link_draft(mst_link *link)
{
    if (link->draft.room > MST_CHUNK)
        mst_buffer_free(&link->draft);
    mst_buffer_clear(&link->draft);
    return &link->draft;
}

static bool has_no_conns(void *link)
{
    return mst_list_empty(&((mst_link *)link)->conns);
}

void mst_link_shut(mst_link *link)
{
    if (!link)
        return;
    /* The other side answers GOODBYE in kind, which proves that all before it has arrived. */
    link->shut = true;
    MST_LIST_EACH (node, &link->conns)
        mst_wire_send_control(MST_OWNER(node, mst_conn, node), MST_GOODBYE, NULL);
    mst_loop_wait(link->loop, has_no_conns, link, mst_now() + GOODBYE_TIME);

    MST_LIST_EACH (node, &link->conns)
        mst_conn_fail(MST_OWNER(node, mst_conn, node), "this worker is closing");
    mst_loop_wait(link->loop, has_no_conns, link, mst_now() + GOODBYE_TIME);
}

/* UCX aborts if its worker is destroyed while it owes an answer to a peer that is just connecting.
 * Any progress may bring another such peer, so only a flush that needs none proves that it is safe.
 */
static bool settle(const mst_link *link)
{
    for (mst_time limit = mst_now() + GOODBYE_TIME; mst_now() < limit;) {
        ucs_status_ptr_t flush = ucp_worker_flush_nbx(link->worker, &(ucp_request_param_t){0});
        if (!UCS_PTR_IS_PTR(flush))
            return true;
        while (ucp_request_check_status(flush) == UCS_INPROGRESS && mst_now() < limit)
            if (!ucp_worker_progress(link->worker))
                sched_yield();
        ucp_request_free(flush);
    }
    mst_log(MST_INFO, "a peer does not answer, so UCX's worker stays until the process ends");
    return false;
}

static void stop_ucx(mst_link *link)
{
    mst_sockets_claim(true);
    if (link->ucx_address)
        ucp_worker_release_address(link->worker, link->ucx_address);
    bool settled = !link->worker || settle(link);
    if (link->worker && settled)
        ucp_worker_destroy(link->worker);
    if (link->context && settled)
        ucp_cleanup(link->context);
    contexts -= link->context && settled;
    mst_sockets_claim(false);
    mst_sockets_release();
}

void mst_link_destroy(mst_link *link)
{
    if (!link)
        return;
    mst_poller_stop(link->loop, &link->poller);
    mst_watch_stop(link->loop, &link->watch);
    if (link->started)
        stop_ucx(link);

    MST_LIST_EACH (node, &link->conns) {
        mst_conn *conn = MST_OWNER(node, mst_conn, node);
        mst_task_cancel(&conn->clean_up);
        free(conn);
    }
    mst_packets_free(&link->inbox);
    mst_packets_free(&link->strays);
    mst_packets_free(&link->spare_chunks);
    mst_map_free(&link->ports);
    mst_map_free(&link->conns_by_id);
    mst_buffer_free(&link->draft);
    free(link);
}
