#include "peer/loan.h"

#include "peer/source.h"

void mst_put_terms(mst_buffer *buffer, const mst_terms *terms)
{
    mst_put_u64(buffer, terms->port);
    mst_put_segment_key(buffer, &terms->word.page);
    mst_put_u32(buffer, terms->word.index);
    mst_put_u64(buffer, terms->word.value);
    mst_put_u32(buffer, terms->layered);
}

mst_terms mst_get_terms(mst_reader *reader)
{
    mst_terms terms;
    terms.port = mst_get_u64(reader);
    terms.word.page = mst_get_segment_key(reader);
    terms.word.index = mst_get_u32(reader);
    terms.word.value = mst_get_u64(reader);
    terms.layered = mst_get_u32(reader);
    return terms;
}

static void on_dial(mst_port *listener, mst_message *message)
{
    mst_source_open(MST_OWNER(listener, mst_loan, listener), message);
}

void mst_loan_open(mst_loan *loan, mst_site *site, mst_lots *lots, bool layered)
{
    static const mst_port_ops ops = {.message = on_dial};
    *loan = (mst_loan){.site = site, .lots = lots, .ready = layered ? 0 : MST_ALL_LAYERS};
    mst_list_init(&loan->sources);
    mst_list_init(&loan->pushes);
    mst_port_listen(&loan->listener, &ops, site->link);
    loan->terms = (mst_terms){.port = loan->listener.id, .layered = layered};
    if (site->settings->paths & MST_PATH_BIT(MST_MAPPED))
        loan->terms.word = mst_board_post(&site->board);
}

void mst_loan_set_ready(mst_loan *loan, uint32_t layers)
{
    if (!loan->site || layers <= loan->ready)
        return;
    loan->ready = layers;
    mst_sources_advance(loan);
}

void mst_loan_revoke(mst_loan *loan, const mst_error *why)
{
    if (!loan->site)
        return;
    mst_board_strike(&loan->site->board, &loan->terms.word);
    mst_port_close(&loan->listener, NULL);
    mst_sources_revoke(loan, why);
    loan->site = NULL;
}

muster_status mst_loan_admit(mst_loan *loan, mst_flow *flow, mst_error *error)
{
    for (size_t i = 0; i < flow->count; i++)
        MST_TRY(mst_site_bind(loan->site, &flow->parts[i], MST_FROM, loan->lots != NULL, error));
    return loan->lots ? mst_lots_admit(loan->lots, flow, MST_FROM, error) : MUSTER_OK;
}
