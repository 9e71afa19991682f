/* A loan lets whoever knows its terms read some of our blocks, until it is revoked. A group's card
 * holds one for all its visible pools; a readable offer is one, and so is the source of an offload.
 * No read that ends after the revoking is reported good. */
#ifndef MST_LOAN_H
#define MST_LOAN_H

#include "peer/lots.h"
#include "peer/site.h"

typedef struct mst_terms {
    uint64_t port;
    mst_word word;
    bool layered; /* layers may be read only once the owner says that they are ready */
} mst_terms;

void mst_put_terms(mst_buffer *buffer, const mst_terms *terms);
mst_terms mst_get_terms(mst_reader *reader);

/* A zeroed loan is revoked. */
typedef struct mst_loan {
    mst_site *site;
    mst_port listener;
    mst_terms terms;
    mst_lots *lots; /* NULL: every pool that is not hidden */
    uint32_t ready;
    mst_list sources, pushes;
} mst_loan;

/* The site must have its link. `lots` must last until it is revoked. */
void mst_loan_open(mst_loan *loan, mst_site *site, mst_lots *lots, bool layered);
void mst_loan_set_ready(mst_loan *loan, uint32_t layers);
void mst_loan_revoke(mst_loan *loan, const mst_error *why);

/* Binds the source end of a flow that a peer described, and checks that it is lent. */
muster_status mst_loan_admit(mst_loan *loan, mst_flow *flow, mst_error *error);

#endif
