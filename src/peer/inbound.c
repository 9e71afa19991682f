#include "peer/inbound.h"

#include <stdlib.h>

#include "peer/claims.h"
#include "peer/offer.h"
#include "peer/protocol.h"
#include "peer/pull.h"

const mst_error mst_offload_gone = {MUSTER_ERR_CANCELED, "the sender has withdrawn the offload"};

typedef struct inbound {
    mst_list of_site;
    mst_list of_host; /* of its offer, or else of its service */
    mst_offer *offer;
    mst_ticket_waiter waiter;
    mst_port port;
    mst_terms terms;
    mst_flow flow;
    mst_pull pull;
    mst_claims claims;
    mst_task claim;
    mst_list rivals, behind; /* those that wait for it to end; and its own wait */
    bool started;
} inbound;

static void stop(inbound *self, const mst_error *why)
{
    mst_ticket_leave(&self->waiter);
    mst_task_cancel(&self->claim);
    mst_list_remove(&self->behind);
    mst_pull_stop(&self->pull, why);
}

static void answer(inbound *self)
{
    if (self->flow.itemized) {
        mst_buffer *body = mst_link_draft(self->pull.site->link);
        mst_put_faults(body, &self->flow);
        mst_port_send(&self->port, MST_FAULTS, body);
    }
    mst_port_close(&self->port, &self->pull.error);
}

static void on_done(mst_pull *pull)
{
    inbound *self = MST_OWNER(pull, inbound, pull);
    mst_loop *loop = pull->site->loop;
    answer(self);
    mst_claims_drop(&self->claims, &pull->site->claims);
    for (mst_list *node; (node = mst_list_take(&self->rivals));)
        mst_task_post(loop, &MST_OWNER(node, inbound, behind)->claim);
    mst_list_remove(&self->of_host);
    mst_list_remove(&self->of_site);
    if (self->offer)
        mst_offer_written(self->offer, self->started ? &self->flow : NULL, pull->error.status);
    mst_loop_notify(loop);
    mst_flow_free(&self->flow);
    free(self);
}

static void on_landed(mst_pull *pull)
{
    inbound *self = MST_OWNER(pull, inbound, pull);
    if (self->offer)
        mst_fill_advance(&self->offer->fill, &self->flow);
}

static void claim(mst_task *task)
{
    inbound *self = MST_OWNER(task, inbound, claim);
    mst_claims *rival;
    mst_error error;
    muster_status status =
        mst_claims_take(&self->claims, &self->pull.site->claims, &self->flow, &rival, &error);
    if (status == MUSTER_ERR_BUSY) {
        inbound *earlier = MST_OWNER(rival, inbound, claims);
        mst_list_append(&earlier->rivals, &self->behind);
        error.status = MUSTER_ERR_CANCELED;
        stop(earlier, &error);
    } else if (status || (self->offer && mst_fill_begin(&self->offer->fill, &self->flow, &error))) {
        stop(self, &error);
    } else {
        self->started = true;
        mst_pull_start(&self->pull, self->port.conn, &self->terms);
    }
}

static muster_status prepare(inbound *self, mst_error *error)
{
    for (size_t i = 0; i < self->flow.count; i++)
        MST_TRY(mst_site_bind(self->pull.site, &self->flow.parts[i], MST_TO, false, error));
    if (self->offer)
        MST_TRY(mst_lots_admit(&self->offer->lots, &self->flow, MST_TO, error));
    MST_TRY(mst_flow_plan(&self->flow, error));
    mst_task_post(self->pull.site->loop, &self->claim);
    return MUSTER_OK;
}

static void on_offered(mst_ticket_waiter *waiter, mst_offer *offer, const mst_error *refusal)
{
    inbound *self = MST_OWNER(waiter, inbound, waiter);
    mst_error error;
    if (offer) {
        self->offer = offer;
        mst_list_remove(&self->of_host);
        mst_list_append(&offer->inbounds, &self->of_host);
    }
    if (!offer || prepare(self, &error))
        stop(self, offer ? &error : refusal);
}

static void on_message(mst_port *port, mst_message *message)
{
    mst_error error;
    mst_unexpected(message, &error);
    stop(MST_OWNER(port, inbound, port), &error);
}

static void on_lost(mst_port *port, const mst_error *error)
{
    (void)error;
    stop(MST_OWNER(port, inbound, port), &mst_offload_gone);
}

static muster_status begin(inbound *self, mst_service *service, mst_reader *body, mst_error *error)
{
    const char *ticket = mst_get_string(body);
    self->terms = mst_get_terms(body);
    MST_TRY(mst_get_flow(body, &self->flow, error));
    if (!*ticket)
        return prepare(self, error);
    self->waiter = (mst_ticket_waiter){.offered = on_offered, .writes = true};
    return mst_ticket_await(&service->tickets, ticket, &self->waiter, error);
}

void mst_inbound_open(mst_service *service, mst_message *message)
{
    static const mst_port_ops ops = {.message = on_message, .lost = on_lost};
    inbound *self = calloc(1, sizeof *self);
    if (!self) {
        mst_refuse(message, &mst_out_of_memory);
        return;
    }
    self->pull.site = service->site;
    self->pull.flow = &self->flow;
    self->pull.gone = &mst_offload_gone;
    self->pull.done = on_done;
    self->pull.landed = on_landed;
    self->claim.run = claim;
    mst_list_init(&self->rivals);
    mst_list_append(&service->site->inbounds, &self->of_site);
    mst_list_append(&service->inbounds, &self->of_host);
    mst_port_accept(&self->port, &ops, message);
    mst_error error;
    if (begin(self, service, &message->body, &error)) {
        service->site->stats.messages_refused++;
        stop(self, &error);
    }
}

void mst_inbounds_stop(mst_list *inbounds, const mst_error *why)
{
    MST_LIST_EACH (node, inbounds)
        stop(MST_OWNER(node, inbound, of_host), why);
}

void mst_inbounds_evict(mst_site *site, const muster_pool *pool, const mst_error *why)
{
    MST_LIST_EACH (node, &site->inbounds) {
        inbound *self = MST_OWNER(node, inbound, of_site);
        if (mst_flow_uses(&self->flow, MST_TO, pool))
            stop(self, why);
    }
}
