/* `ring` and `packed`: the owner gathers chunks, and the reader scatters each as it comes. The
 * owner gathers only while the loan stands, so whatever arrives is good. */
#include "peer/protocol.h"
#include "peer/pull.h"

static muster_status begin(mst_pull *pull, mst_error *error)
{
    if (pull->path == MST_RING)
        MST_TRY(mst_ring_expect(pull->port.conn, error));
    pull->may_move = true;
    mst_pull_open(pull);
    return MUSTER_OK;
}

static muster_status take_chunk(mst_pull *pull, mst_message *message, mst_error *error)
{
    if (message->kind != MST_BY_RING && message->kind != MST_BY_PACKED)
        return mst_unexpected(message, error);
    uint64_t before = pull->flow->left;
    MST_TRY(mst_flow_unpack(pull->flow, message->body, error));
    mst_pull_landed(pull, message->kind == MST_BY_RING ? MST_RING : MST_PACKED,
                    before - pull->flow->left);
    return MUSTER_OK;
}

static muster_status confirm(mst_pull *pull, mst_error *error)
{
    (void)error;
    if (pull->flow->verify)
        mst_pull_ask(pull);
    return MUSTER_OK;
}

const mst_path_ops mst_staged_path = {.begin = begin, .message = take_chunk, .confirm = confirm};
