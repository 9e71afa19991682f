/* Checkpoints that are saved under one split and loaded under another. With TEST_BUCKET, on S3. */
#include "checkpoint/saved.h"
#include "support/gpu.h"
#include "util/list.h"

static side *open_side(const char *name, int first, int size)
{
    return side_with(name, first, size, store_url(""));
}

/* Bytes that the side's ranks have read from the store, or written to it, in all. */
static uint64_t total_of(const side *owner, const char *counter)
{
    uint64_t own = side_count(owner, "objects", counter), all[8], sum = 0;
    succeeds(muster_allgather, owner->group, &own, all, sizeof own, NULL);
    for (int rank = 0; rank < owner->size; rank++)
        sum += all[rank];
    return sum;
}

static test_state model_of(const side *owner, unsigned axis, uint64_t salt)
{
    test_box cube = {"cube", "odd", 3, 3, .shape = {3, 700, 600}, .halo = (uint8_t)axis};
    cube.order[1] = (uint8_t)axis;
    cube.flipped = axis * 5;
    return STATE(owner, "model", salt, box_split(owner, "w", 1001, 700, axis),
                 box_split(owner, "few", 2, 2, axis), cube, {.name = "step"},
                 {"none", .dims = 2, .shape = {4, 0}});
}

static void any_split_loads_what_any_other_has_saved(void)
{
    side *two = open_side("two", 0, 2), *three = open_side("three", 0, 3),
         *one = open_side("one", 2, 1);
    model_of(two, 0, 1);
    test_state columns = model_of(three, 1, 2), whole = model_of(one, 0, 3);
    saves(two, "rows", "model");
    job_sync();
    load_ends(MUSTER_OK, "", three, "rows", "model", OPTIONS(.flags = MUSTER_VERIFY));
    expect(state_holds(&columns, 1));
    state_fill(&columns, 4);
    saves(three, "columns", "model");
    loads(one, NULL, "model");
    expect(state_holds(&whole, 4));
}

/* Larger than a window, so that every slot is used again. */
static void a_group_reads_each_chunk_once(void)
{
    enum {
        ROWS = 4400,
        COLUMNS = 4096
    };
    side *team = open_side("team", 0, 2);
    test_box rows = box_split(team, "w", ROWS, COLUMNS, 0),
             columns = box_split(team, "w", ROWS, COLUMNS, 1);
    muster_array arrays[] = {
        {"w", "uint64", 8, 2, rows.shape, rows.offset, .extent = rows.extent},
        {"w", "uint64", 8, 2, rows.shape, columns.offset, .extent = columns.extent}};
    muster_pool *states[2];
    for (int i = 0; i < 2; i++)
        expect_ok(muster_state_create(team->worker,
                                      &(muster_state_params){sizeof(muster_state_params),
                                                             i ? "columns" : "rows", &arrays[i],
                                                             .count = 1},
                                      &states[i]));
    uint64_t *from = muster_state_at(states[0], 0), *to = muster_state_at(states[1], 0);
    for (uint64_t i = 0; i < (uint64_t)ROWS * COLUMNS / 2; i++)
        from[i] = rows.offset[0] * COLUMNS + i;
    saves(team, "large", "rows");
    loads(team, "large", "columns");
    for (uint64_t row = 0; row < ROWS; row++)
        for (uint64_t column = 0; column < COLUMNS / 2; column++)
            expect(*to++ == row * COLUMNS + columns.offset[1] + column);
    expect(total_of(team, "bytes_got") < UINT64_C(8) * ROWS * COLUMNS + (64 << 10));
}

static void only_the_chunks_that_are_needed_are_read(void)
{
    side *one = open_side("one", 0, 1);
    test_box all = box_split(one, "w", 1024, 1024, 0), part = all;
    part.offset[0] = 300;
    part.extent[0] = 100;
    STATE(one, "all", 1, all, {"other", .dims = 1, .shape = {1 << 20}});
    test_state some = STATE(one, "some", 2, part);
    saves(one, "c", "all");
    load_ends(MUSTER_ERR_MISMATCH, "no array \"other\"", one, "c", "some", NULL);
    expect(state_holds(&some, 2));
    load_ends(MUSTER_OK, "", one, "c", "some", OPTIONS(.flags = MUSTER_PARTIAL));
    expect(state_holds(&some, 1) &&
           side_count(one, "objects", "bytes_got") < (1 << 20) + (64 << 10));
}

static test_state replicas_of(const side *owner, uint64_t salt)
{
    test_box boxes[7] = {{"statistics", .dims = 1, .shape = {100}}};
    for (int i = 1; i < 7; i++)
        boxes[i] = (test_box){job_text("w%d", i), .dims = 1, .shape = {100000}};
    return state_make(owner, "s", boxes, MST_COUNT(boxes), salt);
}

static test_state some_of(test_state all, size_t first, size_t count)
{
    all.boxes += all.pool ? first : 0;
    all.count = all.pool ? count : 0;
    return all;
}

static void replicas_share_the_work_and_those_that_differ_are_kept(void)
{
    side *three = open_side("three", 0, 3), *two = open_side("two", 1, 2);
    test_state ours = replicas_of(three, 1), theirs = replicas_of(two, 2);
    test_state statistics = some_of(ours, 0, 1), weights = some_of(ours, 1, 6);
    state_fill(&statistics, 10 + (uint64_t)three->rank);
    saves(three, "c", "s");
    uint64_t written = side_count(three, "objects", "bytes_put");
    expect(written > 200000 && written < 210000);

    state_fill(&ours, 3);
    loads(three, "c", "s");
    expect(state_holds(&weights, 1) && state_holds(&statistics, 10 + (uint64_t)three->rank));
    expect(total_of(three, "bytes_got") < 620000);
    loads(two, "c", "s");
    statistics = some_of(theirs, 0, 1);
    weights = some_of(theirs, 1, 6);
    expect(state_holds(&weights, 1) && state_holds(&statistics, 10));
}

static void values_and_data_come_back(void)
{
    side *two = open_side("two", 0, 2), *one = open_side("one", 1, 1);
    test_state model = STATE(two, "model", 1, {.name = "x"}),
               rest = state_make(two, "rest", 0, 0, 0), alone = state_make(one, "rest", NULL, 0, 0);
    SET_VALUES(&rest, "step", job_text("%d", 7 + two->rank), "@seed", job_text("%d", two->rank));
    muster_request *request;
    succeeds(muster_save, two->group, "s", "c", ((muster_blocks[]){WHOLE("model"), WHOLE("rest")}),
             2, "a\0\nb", (size_t)(two->rank ? 0 : 4), NULL);
    state_fill(&model, 2);
    SET_VALUES(&rest, "step", "", "@seed", "");
    expect_ok(muster_load(two->group, "s", "c", (muster_blocks[]){WHOLE("rest"), WHOLE("model")}, 2,
                          NULL, &request));
    expect_ok(muster_wait(request, MUSTER_FOREVER));
    size_t bytes;
    expect(memcmp(muster_request_data(request, &bytes), "a\0\nb", 5) == 0 && bytes == 4);
    expect(!muster_request_left_per_rank(request) && muster_request_prefix(request, 1) == 1);
    expect_good(request);
    expect(state_holds(&model, 1) && strcmp(state_value(&rest, "step"), "7") == 0);
    expect(strcmp(state_value(&rest, "@seed"), job_text("%d", two->rank)) == 0);
    expect_text(description_of(two, NULL), "\"values\":[{\"name\":\"step\",\"per_rank\":false}");
    if (!one->group)
        return;
    SET_VALUES(&alone, "step", "", "@seed", "mine");
    expect_ok(muster_load(one->group, "s", "c", &WHOLE("rest"), 1, NULL, &request));
    expect(muster_wait(request, MUSTER_FOREVER) == 0 && muster_request_left_per_rank(request));
    expect_good(request);
    expect(!strcmp(state_value(&alone, "step"), "7") &&
           !strcmp(state_value(&alone, "@seed"), "mine"));
    SET_VALUES(&alone, "step", "", "@seed", "", "more", "");
    load_ends(MUSTER_ERR_MISMATCH, "no value \"more\"", one, "c", "rest", NULL);
}

static void *make_pair(const side *owner, const char *name, const char *dtype, uint32_t bytes,
                       bool tied)
{
    static const uint64_t shape[] = {600000};
    char *memory = job_keep(2 * shape[0] * bytes);
    const muster_array arrays[] = {
        {"embed", dtype, bytes, 1, shape, .base = memory},
        {"head", dtype, bytes, 1, shape, .base = memory + (tied ? 0 : shape[0] * bytes)}};
    muster_pool *state;
    expect_ok(muster_state_create(
        owner->worker,
        &(muster_state_params){sizeof(muster_state_params), name, arrays, .count = 2}, &state));
    return memory;
}

static void tied_arrays_are_stored_once_and_may_be_cast(void)
{
    side *team = open_side("team", 0, 2);
    float *wide = make_pair(team, "wide", "float32", 4, true),
          *back = make_pair(team, "back", "float32", 4, true);
    uint16_t *narrow = make_pair(team, "narrow", "bfloat16", 2, false);
    for (uint32_t i = 0; i < 600000; i++)
        wide[i] = (float)(i % 251) + 0x1p-12F * (i % 251 != 0);
    saves(team, "wide", "wide");
    expect(total_of(team, "bytes_put") < 2500000);
    load_ends(MUSTER_ERR_MISMATCH, "MUSTER_CAST", team, "wide", "narrow", NULL);
    load_ends(MUSTER_OK, "", team, "wide", "narrow", OPTIONS(.flags = MUSTER_CAST));
    expect(memcmp(narrow, narrow + 600000, 1200000) == 0);
    saves(team, "narrow", "narrow");
    load_ends(MUSTER_ERR_MISMATCH, "are tied at the destination, but not", team, "narrow", "back",
              OPTIONS(.flags = MUSTER_CAST));
    load_ends(MUSTER_OK, "", team, "narrow", "back",
              OPTIONS(.flags = MUSTER_CAST | MUSTER_PARTIAL));
    for (uint32_t i = 0; i < 600000; i++)
        expect(back[i] == (float)(i % 251));
}

static void what_does_not_fit_is_refused_before_any_byte_moves(void)
{
    side *team = open_side("team", 0, 2);
    test_box own = box_split(team, "w", 10, 10, 0), half = own,
             wider = box_split(team, "w", 10, 11, 0);
    half.extent[1] = team->rank ? 5 : 10;
    STATE(team, "holed", 1, half);
    test_state whole = STATE(team, "whole", 2, own);
    STATE(team, "wider", 2, wider);
    load_ends(MUSTER_ERR_NOT_FOUND, "there is no checkpoint", team, NULL, "whole", NULL);
    saves(team, "c", "holed");
    load_ends(MUSTER_ERR_MISMATCH, "no rank has saved [5:10, 5:10]", team, "c", "whole", NULL);
    load_ends(MUSTER_ERR_MISMATCH, "float32[10,11]", team, "c", "wider", NULL);
    load_ends(MUSTER_ERR_NOT_FOUND, "checkpoint \"d\"", team, "d", "whole", NULL);
    load_ends(MUSTER_ERR_NOT_FOUND, "no state \"other\"", team, "c", "other", NULL);
    load_ends(MUSTER_ERR_INVALID, "MUSTER_ATOMIC", team, "c", "whole",
              OPTIONS(.flags = MUSTER_ATOMIC));
    load_ends(MUSTER_ERR_MISMATCH, "checkpoint \"c\"", team, team->rank ? "c" : NULL, "whole",
              NULL);
    fails(MUSTER_ERR_MISMATCH, "it has \"holed\"", muster_load, team->group, "s", "c",
          ((muster_blocks[]){WHOLE("holed"), WHOLE("whole")}), 2, NULL);
    expect(state_holds(&whole, 2));
    save_ends(MUSTER_ERR_INVALID, "checkpoint's name", team, "", "whole", NULL);
    save_ends(MUSTER_ERR_MISMATCH, "checkpoint \"b\"", team, team->rank ? "a" : "b", "whole", NULL);
    expect_ok(muster_store_close(team->worker, "s"));
    expect_ok(muster_store_open(team->worker, "s", store_url("?readonly=yes")));
    save_ends(MUSTER_ERR_DENIED, "readonly", team, "a", "whole", NULL);
    expect(strcmp(names_in(team), "c|") == 0);
}

/* Rank 1 calls only after rank 0 has had its state back. */
static void a_state_is_free_once_it_is_copied(void)
{
    side *team = open_side("team", 0, 2);
    test_state state = STATE(team, "s", 1, box_split(team, "w", 500, 500, 0));
    muster_request *requests[3];
    if (team->rank)
        job_hear("copied");
    for (uint64_t i = 0; i < 3; i++) {
        expect_ok(muster_save(team->group, "s", job_text("%c", "cba"[i]), &WHOLE("s"), 1, NULL, 0,
                              NULL, &requests[i]));
        expect_ok(muster_wait_copied(requests[i], MUSTER_FOREVER));
        state_fill(&state, 2 + i);
        if (!team->rank && !i)
            job_say("copied", "");
    }
    expect_ok(muster_pool_destroy(state.pool));
    for (int i = 0; i < 3; i++)
        expect_good(requests[i]);
    expect(strcmp(names_in(team), "c|b|a|") == 0);
    state = STATE(team, "s", 9, box_split(team, "w", 500, 500, 1));
    for (uint64_t i = 0; i < 3; i++) {
        loads(team, job_text("%c", "cba"[i]), "s");
        expect(state_holds(&state, 1 + i));
    }
}

static void a_driver_saves_and_loads_for_all(void)
{
    side *team = side_open("team", 0, 3);
    const side workers = {
        .size = 2, .rank = team->rank - 1, .worker = team->rank ? team->worker : NULL};
    STATE(&workers, "rows", 1, box_split(&workers, "w", 30, 20, 0));
    test_state columns = STATE(&workers, "columns", 2, box_split(&workers, "w", 30, 20, 1));
    if (team->rank) {
        expect_ok(muster_store_open(team->worker, "s", store_url("")));
        expect_ok(muster_serve(team->group, MUSTER_FOREVER));
        expect(state_holds(&columns, 1));
        return;
    }
    muster_request *request;
    expect_ok(muster_drive(team->group));
    saves(team, "driven", "rows");
    expect_ok(muster_load(team->group, "s", NULL, &WHOLE("columns"), 1, NULL, &request));
    expect_ok(muster_wait(request, MUSTER_FOREVER));
    expect(strcmp(muster_request_data(request, NULL), "driven") == 0);
    expect_good(request);
    side_close(team);
}

static void make_twin_on_gpu(const side *owner, const char *name, const test_state *host)
{
    muster_array arrays[] = {host->arrays[0], host->arrays[1]};
    arrays[0].base = gpu_allocate(host->boxes[0].memory_bytes);
    arrays[1].base = job_keep(host->boxes[1].memory_bytes);
    muster_pool *state;
    const muster_state_params params = {sizeof params, name, arrays, .count = 2};
    expect_ok(muster_state_create(owner->worker, &params, &state));
}

static void boxes_may_lie_on_a_gpu(void)
{
    gpu_start("13.0");
    side *team = open_side("team", 0, 2);
    test_state rows = STATE(team, "rows", 1, box_split(team, "w", 700, 500, 0), {.name = "step"});
    test_state columns =
        STATE(team, "columns", 2, box_split(team, "w", 700, 500, 1), {.name = "step"});
    make_twin_on_gpu(team, "gpu rows", &rows);
    make_twin_on_gpu(team, "gpu columns", &columns);
    succeeds(muster_copy, team->group, STATES("rows", "gpu rows"), 1, NULL);
    saves(team, "c", "gpu rows");
    loads(team, "c", "gpu columns");
    succeeds(muster_copy, team->group, STATES("gpu columns", "columns"), 1, NULL);
    expect(state_holds(&columns, 1));
}

static const char *repeated(const char *text, int times)
{
    const char *all = "";
    while (times--)
        all = job_text("%s%s", all, text);
    return all;
}

static void any_name_stays_text(void)
{
    const char *names[] = {"..",
                           ".",
                           "../../out",
                           "/etc/x",
                           "a/b",
                           "a%2Fb",
                           "%",
                           "%~",
                           "a\\b",
                           " .. ",
                           "q\"uo'te<&>",
                           "a+b c?d=e#f",
                           "usage",
                           "0123456789abcdef",
                           "-rf *",
                           "模型",
                           repeated("/", 255),
                           repeated("/", 254),
                           repeated("é/", 85),
                           repeated("x", 255)},
               *listed = "";
    side *one = open_side("one", 0, 1);
    test_state state = STATE(one, "\"/..\\", 0, {.name = "__metadata__"},
                             {.name = "__metadata__#0"}, {.name = "\"\\/é"});
    for (size_t i = 0; i < MST_COUNT(names); i++) {
        state_fill(&state, i);
        saves(one, names[i], state.name);
        listed = job_text("%s%s|", listed, names[i]);
    }
    expect(strcmp(names_in(one), listed) == 0);
    expect(getenv("TEST_BUCKET") || (count_paths("*/muster.jsonl", NULL) == MST_COUNT(names) &&
                                     count_paths("../*", NULL) == 1));
    for (size_t i = 0; i < MST_COUNT(names); i++) {
        loads(one, names[i], state.name);
        expect(state_holds(&state, i));
        expect_ok(muster_checkpoint_remove(one->worker, "s", names[i], NULL));
    }
    expect(!*names_in(one) && count_paths("*", NULL) == 0);
}

static void many_boxes_make_many_files(void)
{
    enum {
        COUNT = 2500
    };
    side *one = open_side("one", 0, 1);
    test_box *boxes = job_keep(COUNT * sizeof *boxes);
    for (uint32_t i = 0; i < COUNT; i++)
        boxes[i] = (test_box){job_text("a%u", i), "x", 1 + i % 8, 1, .shape = {3}};
    test_state state = state_make(one, "s", boxes, COUNT, 1);
    saves(one, "c", "s");
    state_fill(&state, 2);
    loads(one, "c", "s");
    expect(state_holds(&state, 1));
    expect_text(description_of(one, "c"), "rank0-1.safetensors");
    expect_ok(muster_checkpoint_verify(one->worker, "s", "c", NULL));
}

/* The bound holds two blocks, and far less than the checkpoint. */
static void objects_and_checkpoints_leave_each_other_alone(void)
{
    side *one = side_with("one", 0, 1, store_url(getenv("TEST_BUCKET") ? "" : "?max=100K"));
    CACHE(one, 1, MODEL, .head_bytes = 64);
    test_state state = STATE(one, "s", 1, box_split(one, "w", 500, 500, 0));
    saves(one, "0123456789abcdef", "s");
    saves(one, "usage", "s");
    for (uint64_t key = 0; key < 12; key++)
        succeeds(muster_put, one->group, "s", KEYS(key, 1), 1, NULL);
    uint64_t objects = tally_of(one).objects;
    expect(objects > 0 && (getenv("TEST_BUCKET") ? objects == 12 : objects < 12));
    expect_text(pruned(one, 1), "\"removed\":0");
    expect(tally_of(one).objects == objects);
    state_fill(&state, 2);
    loads(one, "0123456789abcdef", "s");
    expect(state_holds(&state, 1));
    expect_ok(muster_checkpoint_verify(one->worker, "s", "usage", NULL));
}

const scene scenes[] = {
    SCENE(any_split_loads_what_any_other_has_saved, 3, EACH_CARRIER | FIXED),
    SCENE(a_group_reads_each_chunk_once, 2, FIXED),
    SCENE(only_the_chunks_that_are_needed_are_read, 1, FIXED),
    SCENE(replicas_share_the_work_and_those_that_differ_are_kept, 3, FIXED),
    SCENE(values_and_data_come_back, 2, FIXED),
    SCENE(tied_arrays_are_stored_once_and_may_be_cast, 2, FIXED),
    SCENE(what_does_not_fit_is_refused_before_any_byte_moves, 2, FIXED),
    SCENE(a_state_is_free_once_it_is_copied, 2, FIXED),
    SCENE(a_driver_saves_and_loads_for_all, 3, FIXED),
    SCENE(boxes_may_lie_on_a_gpu, 2, FIXED | NO_MPI),
    SCENE(any_name_stays_text, 1, FIXED),
    SCENE(many_boxes_make_many_files, 1, FIXED),
    SCENE(objects_and_checkpoints_leave_each_other_alone, 1, FIXED),
    {0},
};
