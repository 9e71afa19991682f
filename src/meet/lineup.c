#include "meet/lineup.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"

/* ---- Reading --------------------------------------------------------------------------------- */

static uint64_t number_in(const cJSON *object, const char *name)
{
    const char *text = mst_json_string(object, name);
    return text ? strtoull(text, NULL, 10) : 0;
}

static bool read_members(mst_lineup *lineup, const cJSON *list)
{
    const char **joined = lineup->joined;
    for (const cJSON *item = list->child; item; item = item->next) {
        const cJSON *previous = mst_json_member(item, "previous_rank");
        int rank = lineup->count++;
        muster_member *member = &lineup->members[rank];
        *member = (muster_member){.id = mst_json_string(item, "id"),
                                  .data = mst_json_string(item, "data"),
                                  .rank = rank,
                                  .previous_rank = previous ? previous->valueint : -1};
        if (!member->id || !member->data)
            return false;
        if (member->previous_rank < 0)
            *joined++ = member->id;
        mst_map_add(&lineup->by_since, &lineup->seats[rank], number_in(item, "since"));
    }
    return true;
}

static bool read_left(mst_lineup *lineup, const cJSON *list)
{
    const char **left = lineup->left;
    for (const cJSON *item = list->child; item; item = item->next)
        if (!(*left++ = cJSON_GetStringValue(item)))
            return false;
    return true;
}

static muster_status read_lineup(mst_lineup *lineup, mst_error *error)
{
    const cJSON *members = mst_json_member(lineup->json, "members");
    const cJSON *left = mst_json_member(lineup->json, "left");
    size_t room = (size_t)cJSON_GetArraySize(members) + 1;
    lineup->generation = number_in(lineup->json, "generation");
    lineup->members = calloc(room, sizeof *lineup->members);
    lineup->seats = calloc(room, sizeof *lineup->seats);
    lineup->joined = calloc(room, sizeof *lineup->joined);
    lineup->left = calloc((size_t)cJSON_GetArraySize(left) + 1, sizeof *lineup->left);
    if (!lineup->members || !lineup->seats || !lineup->joined || !lineup->left ||
        mst_json_starved())
        return mst_no_memory(error);
    if (!lineup->generation || !cJSON_IsArray(members) || !cJSON_IsArray(left) ||
        !read_members(lineup, members) || !read_left(lineup, left))
        return mst_fail(error, MUSTER_ERR_CORRUPT, "it is not a view that muster wrote");
    return MUSTER_OK;
}

muster_status mst_lineup_parse(const char *text, size_t size, mst_lineup **result, mst_error *error)
{
    mst_lineup *lineup = calloc(1, sizeof *lineup);
    if (!lineup)
        return mst_no_memory(error);
    *lineup = (mst_lineup){.json = mst_json_parse(text, size), .references = 1};
    muster_status status = read_lineup(lineup, error);
    if (status == MUSTER_OK)
        *result = lineup;
    else
        mst_lineup_release(lineup);
    return status;
}

mst_lineup *mst_lineup_hold(mst_lineup *lineup)
{
    lineup->references++;
    return lineup;
}

void mst_lineup_release(mst_lineup *lineup)
{
    if (!lineup || --lineup->references)
        return;
    mst_map_free(&lineup->by_since);
    cJSON_Delete(lineup->json);
    free(lineup->members);
    free(lineup->seats);
    free(lineup->joined);
    free(lineup->left);
    free(lineup);
}

int mst_lineup_rank(const mst_lineup *lineup, int64_t since)
{
    const mst_map_node *seat = lineup ? mst_map_find(&lineup->by_since, (uint64_t)since) : NULL;
    return seat ? (int)(seat - lineup->seats) : -1;
}

/* ---- Giving out ranks ------------------------------------------------------------------------ */

static int by_claim(const void *left, const void *right)
{
    const mst_candidate *one = left, *other = right;
    if (one->previous_rank != other->previous_rank) /* as unsigned, -1 comes last */
        return (unsigned)one->previous_rank < (unsigned)other->previous_rank ? -1 : 1;
    return (one->since > other->since) - (one->since < other->since);
}

/* Survivors come first, so a preferred rank never displaces one. */
static void seat(const mst_candidate *chosen, int size, const mst_candidate **by_rank,
                 const mst_candidate **standing)
{
    const mst_candidate **last = standing;
    for (const mst_candidate *one = chosen; one != chosen + size; one++) {
        int wish = one->previous_rank >= 0 ? one->previous_rank : one->preferred_rank;
        if (wish >= 0 && wish < size && !by_rank[wish])
            by_rank[wish] = one;
        else
            *last++ = one;
    }
    for (int rank = 0; rank < size; rank++)
        if (!by_rank[rank])
            by_rank[rank] = *standing++;
}

static void put_member(mst_buffer *json, const mst_candidate *member)
{
    char *data = strndup(member->data.data, member->data.size);
    json->failed |= !data;
    mst_put_text(json, "{\"id\":");
    mst_put_json_string(json, member->id);
    mst_put_text(json, ",\"since\":\"%" PRId64 "\",\"previous_rank\":%d,\"data\":", member->since,
                 member->previous_rank);
    mst_put_json_string(json, data ? data : "");
    mst_put_text(json, "}");
    free(data);
}

static void put_left(mst_buffer *json, const mst_lineup *before, const mst_candidate *chosen,
                     int size)
{
    const char *comma = "";
    for (int rank = 0, kept = 0; before && rank < before->count; rank++) {
        if (kept < size && chosen[kept].previous_rank == rank) {
            kept++;
            continue;
        }
        mst_put_text(json, "%s", comma);
        mst_put_json_string(json, before->members[rank].id);
        comma = ",";
    }
}

void mst_put_lineup(mst_buffer *json, uint64_t generation, const mst_lineup *before,
                    mst_candidate *candidates, int count, int size)
{
    const mst_candidate **by_rank = calloc(2 * (size_t)size, sizeof *by_rank);
    if (!by_rank) {
        json->failed = true;
        return;
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_claim);
    seat(candidates, size, by_rank, by_rank + size);
    mst_put_text(json, "{\"generation\":\"%" PRIu64 "\",\"members\":[", generation);
    for (int rank = 0; rank < size; rank++) {
        mst_put_text(json, "%s", rank ? "," : "");
        put_member(json, by_rank[rank]);
    }
    mst_put_text(json, "],\"left\":[");
    put_left(json, before, candidates, size);
    mst_put_text(json, "]}");
    free(by_rank);
}
