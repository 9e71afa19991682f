/* The owner's side of one reader's pull. A source looks after itself, and ends when either side
 * hangs up. */
#ifndef MST_SOURCE_H
#define MST_SOURCE_H

#include "peer/loan.h"

void mst_source_open(mst_loan *loan, mst_message *message);

void mst_sources_advance(mst_loan *loan); /* more of its layers are ready */
void mst_sources_revoke(mst_loan *loan, const mst_error *why);
void mst_sources_evict(mst_site *site, const muster_pool *pool, const mst_error *why);

#endif
