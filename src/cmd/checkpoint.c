/* muster checkpoint list, show, verify and prune. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/names.h"
#include "cmd/checkpoint_json.h"

#define JSON_OPTION(json)                                                                          \
    {                                                                                              \
        "json", OPTION_FLAG, json, .help = "print JSON"                                            \
    }

static time_text time_of(const cJSON *checkpoint)
{
    return in_utc((int64_t)(json_number(checkpoint, "time_ms") % (INT64_MAX / 1000000)) * 1000000);
}

static int print_json(muster_status status, char *text)
{
    return status ? store_scan_fail(status) : command_print(status, text);
}

/* Room for an OPTION_OPERANDS, to free. It exits if there is none. */
static const char **room_for_operands(char **arguments)
{
    size_t count = 0;
    while (arguments[count])
        count++;
    const char **room = calloc(count + 1, sizeof *room);
    if (!room)
        exit(command_fail(MUSTER_ERR_RESOURCE, "out of memory"));
    return room;
}

/* ---- list ------------------------------------------------------------------------------------ */

static int print_list(const store_scan *store)
{
    cJSON *all = checkpoints_listed(store);
    if (!all)
        return EXIT_FAILURE;
    const cJSON *each = json_first(all, "checkpoints");
    if (each)
        printf("%-20s  %5s %10s  %s\n", "saved", "ranks", "size", "name");
    else
        puts("no checkpoints");
    for (; each; each = each->next)
        printf("%-20s  %5" PRIu64 " %10s  %s\n", time_of(each).text, json_number(each, "ranks"),
               in_units(json_number(each, "bytes")).text, json_text(each, "name"));
    for (each = json_first(all, "damaged"); each; each = each->next)
        printf("damaged: %s\n", json_text(each, "error"));
    cJSON_Delete(all);
    return command_finish(MUSTER_OK);
}

static int list(const command *self, char **arguments)
{
    const char *url = NULL;
    bool json = false;
    const command_option options[] = {URL_OPTION(&url), JSON_OPTION(&json), {0}};
    command_parse(self, arguments, options);
    store_scan store;
    int result = store_scan_connect(&store, url, false);
    if (result == EXIT_SUCCESS && json) {
        char *text;
        muster_status status = muster_checkpoint_list(store.worker, STORE_SCAN_STORE, NULL, &text);
        result = print_json(status, text);
    } else if (result == EXIT_SUCCESS) {
        result = print_list(&store);
    }
    store_scan_close(&store);
    return result;
}

/* ---- show ------------------------------------------------------------------------------------ */

static void print_state(const cJSON *state)
{
    printf("\nstate \"%s\"\n", json_text(state, "name"));
    for (const cJSON *each = json_first(state, "arrays"); each; each = each->next) {
        char *shape = cJSON_PrintUnformatted(cJSON_GetObjectItem(each, "shape"));
        printf("  %-10s %-18s %s\n", json_text(each, "dtype"), shape ? shape : "",
               json_text(each, "name"));
        cJSON_free(shape);
    }
    for (const cJSON *each = json_first(state, "values"); each; each = each->next)
        printf("  %-10s %-18s %s\n", "value",
               cJSON_IsTrue(cJSON_GetObjectItem(each, "per_rank")) ? "per rank" : "",
               json_text(each, "name"));
}

static int print_checkpoint(const store_scan *store, const char *name)
{
    cJSON *about = checkpoint_described(store, name);
    if (!about)
        return EXIT_FAILURE;
    printf("\"%s\": %s in %d files", json_text(about, "name"),
           in_units(json_number(about, "bytes")).text,
           cJSON_GetArraySize(cJSON_GetObjectItem(about, "files")));
    if (cJSON_IsTrue(cJSON_GetObjectItem(about, "checksums")))
        printf(", saved by %" PRIu64 " ranks at %s\n", json_number(about, "ranks"),
               time_of(about).text);
    else
        puts(", a plain folder without checksums");
    char *data = cJSON_PrintUnformatted(cJSON_GetObjectItem(about, "data"));
    if (data || *json_text(about, "data_base64"))
        printf("data: %s%s\n", data ? "" : "base64 ",
               data ? data : json_text(about, "data_base64"));
    cJSON_free(data);
    for (const cJSON *state = json_first(about, "states"); state; state = state->next)
        print_state(state);
    cJSON_Delete(about);
    return command_finish(MUSTER_OK);
}

static int show(const command *self, char **arguments)
{
    const char *url = NULL, *name = NULL;
    bool json = false;
    const command_option options[] = {
        URL_OPTION(&url), NAME_OPTION(&name), JSON_OPTION(&json), {0}};
    command_parse(self, arguments, options);
    store_scan store;
    int result = store_scan_connect(&store, url, false);
    if (result == EXIT_SUCCESS && json) {
        char *text;
        muster_status status =
            muster_checkpoint_describe(store.worker, STORE_SCAN_STORE, name, NULL, &text);
        result = print_json(status, text);
    } else if (result == EXIT_SUCCESS) {
        result = print_checkpoint(&store, name);
    }
    store_scan_close(&store);
    return result;
}

/* ---- verify ---------------------------------------------------------------------------------- */

static bool verify_one(const store_scan *store, const char *name)
{
    cJSON *about = checkpoint_described(store, name);
    if (!about)
        return false;
    read_progress progress = {store->worker, "verifying", .total = json_number(about, "bytes")};
    read_progress_start(&progress);
    muster_status status = muster_checkpoint_verify(store->worker, STORE_SCAN_STORE, name, NULL);
    read_progress_stop(&progress);
    if (status != MUSTER_OK)
        store_scan_fail(status);
    else
        printf("\"%s\": %s, %s\n", json_text(about, "name"), in_units(progress.total).text,
               cJSON_IsTrue(cJSON_GetObjectItem(about, "checksums"))
                   ? "good"
                   : "readable, but a plain folder has no checksums");
    cJSON_Delete(about);
    return status == MUSTER_OK;
}

static bool verify_all(const store_scan *store)
{
    cJSON *all = checkpoints_listed(store);
    const cJSON *each = json_first(all, "checkpoints");
    bool good = each;
    if (all && !each && !json_first(all, "damaged"))
        command_fail(MUSTER_ERR_NOT_FOUND, "there is no checkpoint");
    for (; each; each = each->next)
        good &= verify_one(store, json_text(each, "name"));
    for (each = json_first(all, "damaged"); each; each = each->next, good = false)
        command_fail(MUSTER_ERR_CORRUPT, "%s", json_text(each, "error"));
    cJSON_Delete(all);
    return good;
}

static int verify(const command *self, char **arguments)
{
    const char *url = NULL, **names = room_for_operands(arguments);
    const command_option options[] = {
        URL_OPTION(&url),
        {"NAME", OPTION_OPERANDS, names, .help = "checkpoints; by default all"},
        {0},
    };
    command_parse(self, arguments, options);
    store_scan store;
    bool open = store_scan_connect(&store, url, false) == EXIT_SUCCESS;
    bool good = open && (*names || verify_all(&store));
    for (const char **name = names; open && *name; name++)
        good &= verify_one(&store, *name);
    store_scan_close(&store);
    free(names);
    return command_finish(MUSTER_OK) || !good;
}

/* ---- prune ----------------------------------------------------------------------------------- */

static int report_removal(muster_status status, const char *name)
{
    progress_end();
    if (status != MUSTER_OK)
        return store_scan_fail(status);
    printf("removed \"%s\"\n", name);
    return EXIT_SUCCESS;
}

static int remove_one(const store_scan *store, const char *name)
{
    return report_removal(muster_checkpoint_remove(store->worker, STORE_SCAN_STORE, name, NULL),
                          name);
}

/* The library removes only by the exact name, so that a repeated call cannot take another. */
static int remove_as_typed(const store_scan *store, const char *name)
{
    char bare[MST_NAME_ROOM];
    muster_status status = muster_checkpoint_remove(store->worker, STORE_SCAN_STORE, name, NULL);
    if (status == MUSTER_ERR_NOT_FOUND && mst_name_without_slashes(bare, name))
        return remove_one(store, bare);
    return report_removal(status, name);
}

/* A job that goes round a few names may have saved under this one since it was listed. */
static bool was_saved_again(const store_scan *store, const cJSON *listed)
{
    char *text;
    if (muster_checkpoint_describe(store->worker, STORE_SCAN_STORE, json_text(listed, "name"), NULL,
                                   &text))
        return false;
    cJSON *now = cJSON_Parse(text);
    bool again = json_number(now, "sequence") != json_number(listed, "sequence");
    cJSON_Delete(now);
    muster_free(text);
    return again;
}

typedef struct dated {
    uint64_t time_ms;
    uint32_t place; /* in the list, which goes by sequence */
    const cJSON *about;
} dated;

static int by_time(const void *left, const void *right)
{
    const dated *one = left, *other = right;
    if (one->time_ms != other->time_ms)
        return one->time_ms < other->time_ms ? -1 : 1;
    return one->place < other->place ? -1 : one->place > other->place;
}

/* Oldest first, to free; or NULL. */
static dated *sorted_by_time(const cJSON *each, uint32_t count)
{
    dated *all = calloc((size_t)count + 1, sizeof *all);
    if (!all)
        return NULL;
    for (uint32_t i = 0; i < count; i++, each = each->next)
        all[i] = (dated){json_number(each, "time_ms"), i, each};
    qsort(all, count, sizeof *all, by_time);
    return all;
}

/* A checkpoint that was copied in has another store's sequence, and a clock may be wrong. So one
 * goes only if it is among the `old` first by both. */
static int remove_old_by_both(const store_scan *store, const dated *all, uint32_t count,
                              uint32_t old)
{
    for (uint32_t i = 0; i < count; i++) {
        const char *name = json_text(all[i].about, "name");
        bool old_by_time = i < old, old_by_sequence = all[i].place < old;
        if (old_by_time != old_by_sequence)
            printf("kept \"%s\": it is among the newest by %s\n", name,
                   old_by_time ? "sequence, though not by time" : "time, though not by sequence");
        if (!old_by_time || !old_by_sequence)
            continue;
        progress_show("removing", i, old, "checkpoints");
        if (!was_saved_again(store, all[i].about) && remove_one(store, name))
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

static int remove_oldest(const store_scan *store, uint32_t keep)
{
    cJSON *listed = checkpoints_listed(store);
    if (!listed)
        return EXIT_FAILURE;
    uint32_t count = (uint32_t)cJSON_GetArraySize(cJSON_GetObjectItem(listed, "checkpoints"));
    dated *all = sorted_by_time(json_first(listed, "checkpoints"), count);
    int result = all ? remove_old_by_both(store, all, count, count > keep ? count - keep : 0)
                     : command_fail(MUSTER_ERR_RESOURCE, "out of memory");
    free(all);
    cJSON_Delete(listed);
    return result;
}

static int remove_remains(const store_scan *store, int64_t grace_ms)
{
    char *text;
    muster_status status =
        muster_checkpoint_prune(store->worker, STORE_SCAN_STORE, grace_ms, NULL, &text);
    if (status != MUSTER_OK)
        return store_scan_fail(status);
    cJSON *counts = cJSON_Parse(text);
    printf("removed %s of %" PRIu64 " failed saves, and spared %" PRIu64 " that may be running\n",
           in_units(json_number(counts, "bytes")).text, json_number(counts, "removed"),
           json_number(counts, "spared"));
    cJSON_Delete(counts);
    muster_free(text);
    return command_finish(MUSTER_OK);
}

static int prune(const command *self, char **arguments)
{
    const char *url = NULL, **names = room_for_operands(arguments);
    uint32_t keep = UINT32_MAX;
    int64_t grace_ms = 0;
    const command_option options[] = {
        URL_OPTION(&url),
        {"NAME", OPTION_OPERANDS, names, .help = "checkpoints to remove"},
        {"keep", OPTION_COUNT, &keep, "N",
         .help = "remove all but the newest N by sequence, and by time"},
        {"grace", OPTION_TIMEOUT, &grace_ms, "TIME",
         .help = "a save that has been silent so long is dead (default 10m)"},
        {0},
    };
    command_parse(self, arguments, options);
    store_scan store = {0};
    int result = keep ? store_scan_connect(&store, url, true)
                      : command_misuse(self, "--keep is 0: name each checkpoint, to remove all");
    for (const char **name = names; result == EXIT_SUCCESS && *name; name++)
        result = remove_as_typed(&store, *name);
    if (result == EXIT_SUCCESS && keep != UINT32_MAX)
        result = remove_oldest(&store, keep);
    if (result == EXIT_SUCCESS)
        result = remove_remains(&store, grace_ms);
    store_scan_close(&store);
    free(names);
    return result;
}

const command checkpoint_list_command = {
    "checkpoint list", "show a store's checkpoints",
    "Shows the complete checkpoints in a store, oldest first, and names damaged manifests.\n",
    list};

const command checkpoint_show_command = {"checkpoint show", "show what a checkpoint holds",
                                         "Shows a checkpoint's data, and each state's arrays and "
                                         "values. NAME may also be a plain folder\n"
                                         "of safetensors.\n",
                                         show};

const command checkpoint_verify_command = {"checkpoint verify",
                                           "read checkpoints whole, and check them",
                                           "Checks every byte of each checkpoint, and names a "
                                           "damaged file. It exits with 1 unless there is\n"
                                           "a checkpoint, and all are good.\n",
                                           verify};

const command checkpoint_prune_command = {
    "checkpoint prune", "remove old checkpoints, and what failed saves left",
    "Removes the files of saves that have failed, and any checkpoints that it is asked to. A "
    "running\n"
    "save shows life once a minute, and is spared. Other files are left alone.\n",
    prune};
