/* muster gets the ranks of a job together, and moves their blocks of memory as one.
 *
 * Conventions
 *  - A params struct starts with `size` (its sizeof), so that fields can be appended. Zero means
 *    "the default" in every field. The library copies what it needs before the call returns.
 *  - Times are milliseconds. MUSTER_FOREVER is no limit.
 *  - Every call is thread-safe. A "collective" call is made by all ranks of the group, in the same
 *    order; the caller orders collective calls that it makes from several threads.
 *  - A collective call that yields a request reports bad arguments through that request, on every
 *    rank. It fails at once only where it could not take its turn (a NULL group, say).
 *  - Ranks learn of a result at different moments. To run one operation behind another, use
 *    `after`; never let a poll decide when to make a collective call.
 *  - Handles do not work in a forked child: calls on them are INVALID, or do nothing.
 *  - Names are UTF-8 of 1 to 255 bytes, without control characters.
 */
#ifndef MUSTER_H
#define MUSTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_FOREVER (-1)
#define MUSTER_AS_NEEDED SIZE_MAX /* a count of offered blocks: see muster_offer */

typedef struct muster muster;                 /* a process's worker: settings, pools, progress */
typedef struct muster_request muster_request; /* one operation in flight, then its result */
typedef struct muster_roster muster_roster;   /* a membership that changes over time */
typedef struct muster_group muster_group;     /* ranks that do each operation together */
typedef struct muster_pool muster_pool;       /* this rank's blocks on one tier */
typedef struct muster_hold muster_hold;       /* keeps a pool's memory beyond the pool */

typedef enum muster_status {
    MUSTER_OK = 0,
    MUSTER_PENDING,               /* not finished yet; not an error */
    MUSTER_ERR_INVALID,           /* a bad argument or setting */
    MUSTER_ERR_LIMIT,             /* past a documented limit */
    MUSTER_ERR_RESOURCE,          /* out of memory, descriptors or space */
    MUSTER_ERR_UNSUPPORTED,       /* not in this build, or not on this machine */
    MUSTER_ERR_BUSY,              /* still in use */
    MUSTER_ERR_NOT_FOUND,         /* no such pool, peer, store, key or written block */
    MUSTER_ERR_TIMEOUT,           /* the deadline passed */
    MUSTER_ERR_CANCELED,          /* canceled here, or on another rank */
    MUSTER_ERR_NO_ETCD,           /* needs etcd, and none is configured */
    MUSTER_ERR_ETCD,              /* etcd failed, or could not be reached */
    MUSTER_ERR_DENIED,            /* credentials refused */
    MUSTER_ERR_ID_NOT_UNIQUE,     /* another holds that id, name or ticket */
    MUSTER_ERR_PAYLOAD,           /* not JSON, or refused by `accept` */
    MUSTER_ERR_ABORTED,           /* the barrier's leader gave up or died */
    MUSTER_ERR_ALREADY_COMPLETED, /* the barrier closed without this worker */
    MUSTER_ERR_MISMATCH,          /* ranks, shapes or models disagree */
    MUSTER_ERR_IN_DOUBT,          /* this rank could not learn the group's verdict in time */
    MUSTER_ERR_MEMBER_LOST,       /* a rank of this group is gone */
    MUSTER_ERR_PEER_LOST,         /* the remote group is gone, or was restarted */
    MUSTER_ERR_EXPIRED,           /* the owner took the blocks back, or a lease ran out */
    MUSTER_ERR_CORRUPT,           /* a checksum failed */
    MUSTER_ERR_IO,                /* a disk or store failed */
    MUSTER_ERR_DEVICE,            /* a GPU failed */
    MUSTER_ERR_TRANSPORT          /* UCX or MPI failed */
} muster_status;

const char *muster_status_name(muster_status status); /* "timeout", "id-not-unique", ... */
const char *muster_error(void);                       /* why this thread's last call failed */
const char *muster_version(void);
void muster_free(void *memory); /* for strings that the library hands over */

/* ---- Worker ---------------------------------------------------------------------------------- */

/* `settings` is NULL or a NULL-ended list of "NAME=value"; it overrides MUSTER_NAME in the
 * environment. UCX, etcd and CUDA are each set up on first use. */
muster_status muster_open(const char *const *settings, muster **worker);

/* Cancels and frees all that is left: requests, groups, pools and stores. Takes bounded time. No
 * other call on the worker may be under way. */
void muster_close(muster *worker);

muster_status muster_stats(muster *worker, char **json); /* counters: bytes by path, errors, ... */

/* Counters, gauges and histograms in Prometheus's text format, version 0.0.4. Local. */
muster_status muster_metrics(muster *worker, char **text);

/* How a report is written. It has no line end behind it. */
typedef enum muster_format {
    MUSTER_JSON = 0,
    MUSTER_TEXT /* for people: its layout may change */
} muster_format;

/* The version, the build, and every setting with its value and meaning. Secrets are hidden. */
muster_status muster_info(muster *worker, muster_format format, char **text);

/* ---- Requests -------------------------------------------------------------------------------- */

enum {
    MUSTER_PER_RANK = 1 << 0,  /* arguments may differ between ranks; otherwise that is MISMATCH */
    MUSTER_PEER_RANK = 1 << 1, /* deal with `peer_rank`, whatever the places; implies PER_RANK */
    MUSTER_STREAM = 1 << 2,    /* start after the work that is now on `cuda_stream` */
    MUSTER_VERIFY = 1 << 3,    /* checksum from end to end */
    MUSTER_QUEUE = 1 << 4,     /* hand it out through muster_finished */
    MUSTER_LAYERED = 1 << 5,   /* the source's layers become ready by muster_layers_ready */
    MUSTER_WRITABLE = 1 << 6,  /* muster_offer: for a peer to offload into, not to onboard from */
    MUSTER_MORE = 1 << 7,      /* this transfer leaves the offer open for another */
    MUSTER_PARTIAL = 1 << 8,   /* of a state: leave out what only the source has */
    MUSTER_CAST = 1 << 9,      /* of a state: convert between float32, bfloat16 and float16 */
    MUSTER_ATOMIC = 1 << 10    /* of a state: it lands aside, until muster_commit */
};

/* NULL means all defaults. An option that makes no sense for a call is INVALID. */
typedef struct muster_options {
    size_t size;
    uint32_t flags;
    int64_t timeout_ms;           /* from the call; default: the TIMEOUT setting */
    muster_request *after;        /* start once that one is OK; fail if it fails */
    uint32_t first_layer, layers; /* model-wide where pools have a place; 0 layers: all the rest */
    const char *ticket;           /* the peer's offer that this transfer takes up */
    int peer_rank;
    void *cuda_stream; /* with MUSTER_STREAM: a cudaStream_t; NULL is each GPU's default stream */
    void *user;
    size_t readers; /* muster_offer: it ends once so many transfers have succeeded */

    /* A rank that cannot make a collective call still submits it, with a failure here. The request
     * then fails on all ranks with that status and `reason`, and none waits for its deadline. */
    muster_status refusal;
    const char *reason;
} muster_options;

/* Once a request has finished, in whatever way, its blocks on this rank are the caller's again.
 * Waiting is local: ranks may wait in any order, or poll any number of times. A time of 0 polls.
 * PENDING means that the time ran out first. */
muster_status muster_wait(muster_request *request, int64_t timeout_ms);

/* One rank's word cancels it on all, unless the verdict is on its way. Then wait as usual. */
void muster_cancel(muster_request *request);

/* Sets this rank's deadline, from now. ALREADY_COMPLETED if it is too late for that. */
muster_status muster_extend(muster_request *request, int64_t timeout_ms);

/* If it is unfinished: cancels it, and waits until this rank's blocks are the caller's again. */
void muster_request_free(muster_request *request);

const char *muster_request_error(const muster_request *request); /* "rank 2: ...; rank 5: ..." */

/* How one rank's own part went: CANCELED if it only stopped because another had failed. Where no
 * verdict was learned, the request's status. */
muster_status muster_request_rank(const muster_request *request, int rank);

/* `list` counts a call's moves, or its lists of blocks or keys. Items are the destination
 * blocks, or the keys. An item is good only if it is good on every rank. */
muster_status muster_request_item(const muster_request *request, size_t list, size_t index);
size_t muster_request_prefix(const muster_request *request, size_t list); /* leading good items */

/* The bytes in this rank's part of a good key; otherwise 0. */
uint64_t muster_request_item_bytes(const muster_request *request, size_t list, size_t index);
void *muster_request_user(const muster_request *request);

/* For event loops: the descriptor is readable while muster_finished has something to hand out.
 * That is each finished request made with MUSTER_QUEUE, once. Any other, such as a barrier's, can
 * be queued later, also after it has finished. */
int muster_fd(muster *worker);
size_t muster_finished(muster *worker, muster_request **requests, size_t room);
void muster_request_queue(muster_request *request);

/* ---- Barrier --------------------------------------------------------------------------------- */

typedef struct muster_member {
    const char *id;
    const char *data;  /* JSON text, byte for byte as the member gave it */
    int rank;          /* -1 if it has none */
    int previous_rank; /* in a view: its rank in the generation before, or -1 */
    uint64_t reserved[4];
} muster_member;

typedef struct muster_barrier_params {
    size_t size;
    const char *id;
    const char *data;      /* this side's JSON text; NULL is "null" */
    const char *worker_id; /* workers only */
    uint32_t workers;      /* leader only: how many to wait for; 0 completes at once */
    int64_t timeout_ms;    /* default: 10 minutes */
    bool reuse;            /* the id may have served before: wait for a fresh round, or open one */
    /* Judges the other side's payload. It runs on any thread, and must not call the library. */
    bool (*accept)(const char *data, void *user);
    void *user;
} muster_barrier_params;

muster_status muster_barrier_lead(muster *worker, const muster_barrier_params *params,
                                  muster_request **request);
muster_status muster_barrier_join(muster *worker, const muster_barrier_params *params,
                                  muster_request **request);

/* What a finished barrier brought: to the leader its workers, by rank and then by id; to a
 * worker, one entry, the leader. Valid until the request is freed. */
size_t muster_request_members(const muster_request *request, const muster_member **members);

/* Both block, and their options may hold only a timeout. Show reports the barrier's state, its
 * leader and its workers. Clear removes all its keys: those in an open round get ABORTED. */
muster_status muster_barrier_show(muster *worker, const char *id, muster_format format,
                                  const muster_options *options, char **text);
muster_status muster_barrier_clear(muster *worker, const char *id, const muster_options *options);

/* ---- Elastic membership ---------------------------------------------------------------------- */

/* All members must give the same min, max and multiple_of. */
typedef struct muster_roster_params {
    size_t size;
    const char *id;
    const char *member_id; /* default: host name, process id and a random part */
    uint32_t min, max;     /* default: 1, and no limit; members past `max` wait as spares */
    uint32_t multiple_of;  /* the size is always a multiple of this */
    int64_t settle_ms; /* once enough have come to start or to grow, how long to wait for more */
    const int *preferred_rank; /* taken if it is free: an MPI rank, say */
} muster_roster_params;

typedef struct muster_view {
    uint64_t generation;
    int rank, count;
    const muster_member *members; /* by rank */
    const char *const *joined;    /* ids, against the generation before; NULL-ended */
    const char *const *left;
} muster_view;

/* Blocks until etcd has answered, or has been out of reach for the lease time. */
muster_status muster_roster_join(muster *worker, const muster_roster_params *params,
                                 muster_roster **roster);

/* Says "ready for the next generation", with JSON for the others to see (the step that it has
 * reached, say; NULL is "null"), and waits for one that holds this member. That ends the present
 * generation: its groups' operations fail with MEMBER_LOST. PENDING if the time ran out; the
 * request stands, so call again. ALREADY_COMPLETED once the job is finished, or ABORTED. EXPIRED if
 * this member was dropped: leave, and join again. The view is valid until the next call that
 * returns OK, or until the roster is left. */
muster_status muster_roster_next(muster_roster *roster, const char *data, int64_t timeout_ms,
                                 const muster_view **view);
bool muster_roster_changed(muster_roster *roster); /* a new generation is due; local, no I/O */

/* Any member may end the job, and the first word counts. After either there is no further
 * generation. The present one goes on after a finish, and ends with an abort. */
muster_status muster_roster_finish(muster_roster *roster);
muster_status muster_roster_abort(muster_roster *roster, const char *reason);

void muster_roster_leave(muster_roster *roster); /* and frees it; takes bounded time */

/* Blocks, and its options may hold only a timeout. Reports the roster's state and its members. */
muster_status muster_roster_show(muster *worker, const char *id, muster_format format,
                                 const muster_options *options, char **text);

/* ---- Pools ----------------------------------------------------------------------------------- */

typedef enum muster_tier {
    MUSTER_HOST = 0,
    MUSTER_DEVICE,
    MUSTER_DISK
} muster_tier;

/* For memory that its owner may move, as a framework moves a tensor's: a word that has another
 * value from then on, such as the tensor's own pointer to its data. While it differs from its value
 * at the pool's creation, operations on the pool are INVALID, a peer's too. The word and the old
 * memory must last as long as the pool. */
typedef struct muster_guard {
    const uintptr_t *word;
    const char *name; /* for the error: "tensor 3" */
} muster_guard;

/* A pool is an array over Block, Layer, K/V, Token and Head, of cells of `head_bytes` bytes.
 * It is local to its rank; group operations name it, and each rank finds its own. Pools may lie
 * over the same memory. */
typedef struct muster_pool_params {
    size_t size;
    const char *name;
    muster_tier tier;
    /* What the bytes mean. Both ends of a transfer must agree, and stores keep them apart. `part`
     * tells one model's caches from each other ("window", "scales"). Stores need `model`:
     * make it with muster_model_id. */
    const char *model, *dtype, *part;

    uint64_t blocks;                    /* 0: a shape alone, for muster_has and muster_remove */
    uint32_t layers, kv, tokens, heads; /* what this rank holds of each block; default 1 */
    uint64_t head_bytes;

    /* Its place in the whole model; give both totals or neither. Ranks with the same place are
     * replicas, and must hold the same bytes: so make one group for each data-parallel replica, and
     * give no place under context parallelism. Without a place, a rank deals only with the peer's
     * rank of the same number. */
    uint32_t total_layers, first_layer, total_heads, first_head;

    const char *order; /* the five axes, outermost first; default "BLKTH" */
    uint64_t block_stride, layer_stride, kv_stride, token_stride, head_stride; /* bytes; override */

    /* The caller's memory: one pointer, or one for each index of the leading axes of `order`, if
     * those are L, K, LK or KL. NULL: the library allocates, which is fastest within a host. */
    void *const *bases;
    size_t base_count;
    int device;       /* MUSTER_DEVICE: which GPU to allocate on */
    const char *path; /* MUSTER_DISK: the file, which is scratch space and goes with the pool */
    bool hidden;      /* peers can neither see nor reach it */

    const muster_guard *guards; /* with `bases` */
    size_t guard_count;
} muster_pool_params;

muster_status muster_pool_create(muster *worker, const muster_pool_params *params,
                                 muster_pool **pool);

/* BUSY while a request uses it or a peer has it pinned. After OK no peer touches the memory, and it
 * may be freed. */
muster_status muster_pool_destroy(muster_pool *pool);

/* A cell's address, by this rank's own indices; NULL if out of range or on disk. */
void *muster_pool_at(const muster_pool *pool, uint64_t block, uint32_t layer, uint32_t kv,
                     uint32_t token, uint32_t head);

/* For tensors over memory that the library allocated: it stays valid until every hold is released,
 * even once the pool or its worker is gone. A hold does not make the pool BUSY. NULL for a NULL
 * pool. */
muster_hold *muster_pool_hold(muster_pool *pool);
void muster_hold_release(muster_hold *hold);

/* ---- States ---------------------------------------------------------------------------------- */

/* One box of a global array. */
typedef struct muster_array {
    const char *name, *dtype;        /* "layers.0.wq", "bfloat16" */
    uint32_t element_bytes, dims;    /* at most 8 dims; 0: a scalar */
    const uint64_t *shape;           /* of the whole array */
    const uint64_t *offset, *extent; /* of this box; NULL: the whole */
    const int64_t *strides; /* in bytes; NULL: C order. Halos and Fortran order are strides */
    void *base; /* its first element, on the host or a GPU; NULL: the library allocates */
    uint64_t reserved[4];
} muster_array;

/* Bytes of any length that travel with a state, such as a step count. The destination gets those of
 * the lowest rank that has the name. A per-rank value, such as a generator's state, goes to the
 * rank of the same number, and is left as it is under another number of ranks. */
typedef struct muster_value {
    const char *name;
    const void *data;
    size_t bytes;
    bool per_rank;
    bool optional; /* the other end may lack it */
    uint64_t reserved[2];
} muster_value;

/* A state is a named set of arrays: a model, an optimizer, a solver's grid. Each rank gives its
 * boxes of them, and any will do: uneven, empty, several of one array, or none. Boxes that overlap
 * are replicas, and should hold the same bytes. Two arrays over the very same memory are tied: they
 * move once, and either name in the source fills both. A source that has them apart is a MISMATCH,
 * unless the call has MUSTER_PARTIAL. */
typedef struct muster_state_params {
    size_t size;
    const char *name;
    const muster_array *arrays;
    size_t count;
    const muster_value *values;
    size_t value_count;
    const muster_guard *guards;
    size_t guard_count;
} muster_state_params;

/* Local. A state is a pool that moves whole, as one item: a muster_blocks that names it has no ids
 * and a count of 0. Every rank of a call must have it, and muster_pool_destroy ends it. */
muster_status muster_state_create(muster *worker, const muster_state_params *params,
                                  muster_pool **state);

/* Gives it other arrays and values; `name` may be NULL. It costs little if the arrays are as they
 * were, and otherwise is BUSY while a request uses it. Boxes without a base must stay the same. */
muster_status muster_state_rebind(muster_pool *state, const muster_state_params *params);

/* The first element of the box that was `arrays[array]`; NULL if it is empty or out of range. */
void *muster_state_at(const muster_pool *state, size_t array);

/* Its values, in the order given: as last bound, or as a transfer or commit that was OK left them.
 * They are good until the next of those, and their data may be unaligned. */
muster_status muster_state_values(muster_pool *state, const muster_value **values, size_t *count);

/* Whether a request that is OK has left a per-rank value of this rank as it was. */
bool muster_request_left_per_rank(const muster_request *request);

/* ---- Groups ---------------------------------------------------------------------------------- */

/* Gathers `bytes` from every rank into `all`, by rank. Returns 0 on success. */
typedef int muster_allgather_fn(const void *mine, void *all, size_t bytes, void *user);

/* Collective and blocking. The name is what peers know the group by. See also muster_mpi.h. */
muster_status muster_group_self(muster *worker, const char *name, muster_group **group);

/* `view` is the pointer that muster_roster_next gave last. The group breaks when that generation
 * ends. A rank whose time runs out in this call ends it. */
muster_status muster_group_from_view(muster *worker, const muster_view *view, const char *name,
                                     const muster_options *options, muster_group **group);
/* For any other launcher. `gather` is called only during this call, on this thread; bounding its
 * time is up to it. */
muster_status muster_group_from_allgather(muster *worker, int rank, int size,
                                          muster_allgather_fn *gather, void *user, const char *name,
                                          const muster_options *options, muster_group **group);

/* Ends in bounded time without the others. Their open and later operations get MEMBER_LOST. */
void muster_group_destroy(muster_group *group);
int muster_group_rank(const muster_group *group);
int muster_group_size(const muster_group *group);

/* For small things, such as an NCCL id or a loss. `all` must last until the request finishes. */
muster_status muster_allgather(muster_group *group, const void *mine, void *all, size_t bytes,
                               const muster_options *options, muster_request **request);

/* Driven mode: rank 0 calls muster_drive, and from then on its collective calls run on every rank.
 * The others call muster_serve: OK once rank 0 has destroyed the group, PENDING if the time ran
 * out. A driver without pools of its own only directs: it is left out of cards, routes and keys.
 * MUSTER_STREAM takes only the default stream, for which each rank that uses CUDA waits. What else
 * needs each rank's own say (layers, PER_RANK, muster_allgather) is INVALID. */
muster_status muster_drive(muster_group *group);
muster_status muster_serve(muster_group *group, int64_t timeout_ms);

/* ---- Peers ----------------------------------------------------------------------------------- */

/* Collective and blocking. A card is a JSON array, one entry a rank: how to reach it, and the pools
 * that it has now. Whoever holds it can reach those pools. The entries of one-rank groups may be
 * joined into one card. */
muster_status muster_group_card(muster_group *group, const muster_options *options, char **card);

/* Collective and blocking. Keeps the card in etcd, under the group's name, while the group lives.
 */
muster_status muster_publish(muster_group *group, const muster_options *options);

/* Collective. A NULL card waits for the one published as `peer`. The same card again costs next to
 * nothing; a new one replaces the old. Transfers queue behind a connect that is under way.
 * A group's own name needs no connecting. */
muster_status muster_connect(muster_group *group, const char *peer, const char *card,
                             const muster_options *options, muster_request **request);

/* Collective and blocking. Transfers that were submitted before it run to their end. */
muster_status muster_disconnect(muster_group *group, const char *peer);

/* Local. The info is JSON: the peer's ranks, their pools' shapes, and the path to each. */
bool muster_connected(const muster_group *group, const char *peer);
muster_status muster_peer_info(const muster_group *group, const char *peer, char **json);

/* Local and blocking; its options may hold only a timeout. Waits for the peer's offer, and
 * describes a state in it as JSON: its arrays' names, dtypes and shapes, and its values' names. */
muster_status muster_peer_state(muster_group *group, const char *peer, const char *ticket,
                                const char *name, const muster_options *options, char **json);

/* ---- Transfers: all collective, with one verdict --------------------------------------------- */

typedef struct muster_blocks {
    const char *pool;
    const uint64_t *ids;
    size_t count;
    uint64_t first_token; /* where the run starts, within the first block */
    uint64_t reserved[2];
} muster_blocks;

/* Both sides hold the same run of tokens, in list order. It ends where the shorter side ends;
 * a whole block left over on the other is INVALID. */
typedef struct muster_move {
    muster_blocks from, to;
} muster_move;

muster_status muster_copy(muster_group *group, const muster_move *moves, size_t count,
                          const muster_options *options, muster_request **request);

/* `from` is the peer's. */
muster_status muster_onboard(muster_group *group, const char *peer, const muster_move *moves,
                             size_t count, const muster_options *options, muster_request **request);

/* `to` is the peer's. OK means that the bytes are in place there. */
muster_status muster_offload(muster_group *group, const char *peer, const muster_move *moves,
                             size_t count, const muster_options *options, muster_request **request);

/* Lends blocks to the transfer that brings the ticket; either side may come first. There, NULL ids
 * with a count, on the peer's side, stand for that many of the blocks offered, from the first. A
 * count of MUSTER_AS_NEEDED takes as many of them as hold the other side's tokens, whatever the two
 * block sizes; the items of such an offload are its own blocks.
 * The offer finishes with the first such transfer that lacks MUSTER_MORE, with its status; at its
 * deadline; or when canceled. A transfer with no moves just releases it. From then on nothing is
 * written to the blocks, and a transfer under way or still to come fails with EXPIRED.
 * A writable offer's items say which blocks were filled. With `readers`, a transfer that fails
 * neither counts nor ends the offer, and the readers of a state relay it to each other. */
muster_status muster_offer(muster_group *group, const char *ticket, const muster_blocks *blocks,
                           size_t count, const muster_options *options, muster_request **request);

/* Switches in what a copy or onboard with MUSTER_ATOMIC has brought. It follows that `transfer`,
 * and needs nothing of the source. After IN_DOUBT or MEMBER_LOST the states may be a mix of old and
 * new; after any other failure they are unchanged. */
muster_status muster_commit(muster_group *group, muster_request *transfer,
                            const muster_options *options, muster_request **request);

/* Local; `layers` counts from this rank's first layer, in each pool of the request.
 * Ready: for a MUSTER_LAYERED offer, copy or offload. With a stream, the options' or else the
 * request's, they are ready after the work that is now on it.
 * Wait: for a copy, an onboard or a writable offer, until they have landed, so that any stream may
 * use them. PENDING if the options' time ran out first. The verdict still decides whether the bytes
 * are good. */
muster_status muster_layers_ready(muster_request *request, uint32_t layers,
                                  const muster_options *options);
muster_status muster_layers_wait(muster_request *request, uint32_t layers,
                                 const muster_options *options);

/* ---- Snapshots of states, in the ranks' memory ----------------------------------------------- */

/* Collective. Keeps `copies` of every rank's boxes and values (0: two): one in its own worker, and
 * the others in other ranks', on other hosts where there are any. `data` is kept with them. The
 * last good snapshot stands until this one is OK, and a rank that gets no verdict keeps both.
 * Snapshots outlive their states and their group, but not their worker. */
muster_status muster_snapshot(muster_group *group, const muster_blocks *states, size_t count,
                              uint32_t copies, const void *data, size_t bytes,
                              const muster_options *options, muster_request **request);

/* Collective, on any group of workers, of any size. Fills the states from the newest snapshot under
 * their names that the members can cover. NOT_FOUND says which cells are lost, and changes nothing.
 */
muster_status muster_recover(muster_group *group, const muster_blocks *states, size_t count,
                             const muster_options *options, muster_request **request);

/* The data that a request which is OK has brought back; a NUL follows it. Valid until it is freed.
 */
const void *muster_request_data(const muster_request *request, size_t *bytes);

/* Collective and blocking. A JSON array of the members' snapshots of a state, the newest first: how
 * many ranks made each, which of those are lost, and its arrays and values. */
muster_status muster_snapshot_info(muster_group *group, const char *state,
                                   const muster_options *options, char **json);

/* Local. Frees what this worker keeps of a state's snapshots. BUSY while a request uses that. */
muster_status muster_snapshot_drop(muster *worker, const char *state);

/* ---- Object stores --------------------------------------------------------------------------- */

typedef struct muster_weight {
    const char *name;
    const void *data; /* in host memory; NULL: from `fetch` */
    uint64_t bytes;
    uint64_t reserved[2];
} muster_weight;

/* Give a folder, or a config and weights. All that is given counts. */
typedef struct muster_model_params {
    size_t size;
    const char *path;             /* a Hugging Face folder */
    const char *config;           /* a JSON object; with a folder, what the engine overrides */
    const muster_weight *weights; /* the whole model's, not one rank's shards; in any order */
    size_t weight_count;
    const void *(*fetch)(size_t index, void *user); /* a weight's bytes, until its next call */
    void *user;
    const char *name; /* starts the id; default: the config's model_type */
} muster_model_params;

/* Local and blocking. Makes a pool's `model`, such as "llama-5f3a...": a hash of the config and of
 * every byte of the weights, which is the same on every machine. Free it with muster_free. */
muster_status muster_model_id(const muster_model_params *params, char **id);

/* A key should name its block's contents, as a hash of the tokens up to its end does. */
typedef struct muster_key {
    uint64_t high, low;
} muster_key;

typedef struct muster_keyed {
    const muster_key *keys; /* one a block */
    muster_blocks blocks;   /* muster_has and muster_remove do not read the ids */
} muster_keyed;

/* Local and blocking. A directory, "file:///dir?max=100G" or "s3://bucket/prefix". */
muster_status muster_store_open(muster *worker, const char *name, const char *url);
muster_status muster_store_close(muster *worker, const char *name); /* BUSY while a call uses it */

/* Collective, on whole blocks. Blocks that were put under one split of the model are found under
 * any other. A put replaces; two blocks for one object in a call are INVALID. A put or a removal
 * that is OK is on the disk. A key that is absent, or has parts from different puts, is NOT_FOUND
 * as an item. It fails muster_get as a whole, but not the last two. A list is evicted from its end.
 */
muster_status muster_put(muster_group *group, const char *store, const muster_keyed *lists,
                         size_t count, const muster_options *options, muster_request **request);
muster_status muster_get(muster_group *group, const char *store, const muster_keyed *lists,
                         size_t count, const muster_options *options, muster_request **request);
muster_status muster_has(muster_group *group, const char *store, const muster_keyed *lists,
                         size_t count, const muster_options *options, muster_request **request);
muster_status muster_remove(muster_group *group, const char *store, const muster_keyed *lists,
                            size_t count, const muster_options *options, muster_request **request);

/* One shard's part of one key. */
typedef struct muster_object {
    const char *name; /* "FINGERPRINT/SHARD/KEY" */
    uint64_t bytes;
    int64_t used_ns; /* since 1970: when it was put; in a directory, or last got */
    uint64_t reserved[4];
} muster_object;

/* Runs on the caller's thread, and may call the library. False ends the listing. */
typedef bool muster_object_fn(const muster_object *object, void *user);

/* Local and blocking, for upkeep. Their options may hold only a timeout, which is for each request
 * to the store. A shard's objects are listed together. Verify reads one whole, and does not count
 * as a use; `json` is NULL, or gets what its header says. */
muster_status muster_store_list(muster *worker, const char *store, muster_object_fn *visit,
                                void *user, const muster_options *options);
muster_status muster_store_verify(muster *worker, const char *store, const char *object,
                                  const muster_options *options, char **json);
muster_status muster_store_delete(muster *worker, const char *store, const char *object,
                                  const muster_options *options);

/* ---- Checkpoints of states, in a store ------------------------------------------------------- */

/* Collective. Copies the states aside, and writes the copies under `name`, with the first rank's
 * `data`. OK means that all is on the disk. A checkpoint is whole or absent, and a name that is
 * saved again keeps its old contents until then. A group's saves to a store end in their order.
 * Without a timeout in the options, the deadline of a save or a load counts from its last progress.
 */
muster_status muster_save(muster_group *group, const char *store, const char *name,
                          const muster_blocks *states, size_t count, const void *data, size_t bytes,
                          const muster_options *options, muster_request **request);

/* Local. OK once a save has copied this rank's states, or for a driver every rank's: they are then
 * the caller's again, whatever becomes of the save. Otherwise as muster_wait. */
muster_status muster_wait_copied(muster_request *request, int64_t timeout_ms);

/* Collective, under any split and number of ranks. A NULL name is the newest checkpoint; a name may
 * also be that of a plain folder of safetensors. States go by their names, unless the call and the
 * checkpoint have one each. It takes MUSTER_PARTIAL and MUSTER_CAST, and brings back the data: see
 * muster_request_data. After NOT_FOUND or MISMATCH the states are unchanged. After another failure
 * they may be partly loaded, but never with bytes that have failed their checksum. */
muster_status muster_load(muster_group *group, const char *store, const char *name,
                          const muster_blocks *states, size_t count, const muster_options *options,
                          muster_request **request);

/* Local and blocking. Their options may hold only a timeout, which is for each request to the
 * store. The list has the complete checkpoints, oldest first. A description has one's data, states,
 * arrays, values and files. Verify reads all of one. For these two, a NULL name is the newest. */
muster_status muster_checkpoint_list(muster *worker, const char *store,
                                     const muster_options *options, char **json);
muster_status muster_checkpoint_describe(muster *worker, const char *store, const char *name,
                                         const muster_options *options, char **json);
muster_status muster_checkpoint_verify(muster *worker, const char *store, const char *name,
                                       const muster_options *options);
muster_status muster_checkpoint_remove(muster *worker, const char *store, const char *name,
                                       const muster_options *options);

/* The same. Removes what failed saves have left, but spares a save that has shown life within
 * `grace_ms` (0: ten minutes). A running one does so once a minute. `json` is NULL, or gets counts.
 */
muster_status muster_checkpoint_prune(muster *worker, const char *store, int64_t grace_ms,
                                      const muster_options *options, char **json);

#ifdef __cplusplus
}
#endif

#endif
