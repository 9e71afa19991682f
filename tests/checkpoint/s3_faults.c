/* Saves and loads against an S3 server that fails. store/minio.sh has them against a real one. */
#include "checkpoint/saved.h"
#include "support/bucket_files.h"

static test_state state;

/* With the checkpoint "old", whose file has two parts. No file of the user's is read. */
static side *start(const char *options)
{
    setenv("HOME", job_folder(), 1);
    bucket_files_start();
    side *alone = side_with(
        "alone", 0, 1, job_text("s3://b/p?endpoint=http://127.0.0.1:%d&%s", bucket.port, options));
    state = STATE(alone, "s", 1, {"w", "row", 16, 1, .shape = {530000}});
    saves(alone, "old", "s");
    state_fill(&state, 2);
    return alone;
}

/* A reply that is cut short is that of a request which was carried out. */
static void a_failure_that_may_pass_is_tried_again(void)
{
    static const struct {
        bucket_fault fault;
        const char *words;
    } faults[] = {{BUCKET_BREAKS, "*?uploads="},          {BUCKET_SLOWS_DOWN, "*partNumber=2"},
                  {BUCKET_HANGS_UP, "*partNumber=1"},     {BUCKET_CUTS_SHORT, "*?uploadId="},
                  {BUCKET_CUTS_SHORT, "PUT /b/p/new/mu"}, {BUCKET_BREAKS, "DELETE"}};
    side *alone = start("");
    bucket_files.late_errors = 1;
    for (size_t i = 0; i < MST_COUNT(faults); i++) {
        bucket_fail(faults[i].fault, faults[i].words, 1);
        saves(alone, "new", "s");
        expect(bucket_faults_left() == 0);
        bucket_fail(faults[i].fault, "*.safetensors", 1);
        expect_ok(muster_checkpoint_verify(alone->worker, "s", NULL, NULL));
    }
    state_fill(&state, 3);
    loads(alone, NULL, "s");
    expect(state_holds(&state, 2) && !bucket_files.uploads && !bucket_files.late_errors);
    expect_text(pruned(alone, 1), "\"removed\":0");
}

static void a_save_that_fails_aborts_its_upload_and_harms_nothing(void)
{
    static const struct {
        bucket_fault fault;
        const char *words;
        muster_status status;
        const char *says;
    } faults[] = {{BUCKET_FORBIDS, "*partNumber=2", MUSTER_ERR_DENIED, "AccessDenied"},
                  {BUCKET_BREAKS, "*partNumber=1", MUSTER_ERR_IO, "in 2 attempts: HTTP 500"},
                  {BUCKET_IS_A_WEB_SERVER, "POST", MUSTER_ERR_IO, "not S3's"},
                  {BUCKET_FORBIDS, "PUT /b/p/old/mu", MUSTER_ERR_DENIED, "muster.jsonl"}};
    side *alone = start("attempts=2");
    for (size_t i = 0; i < MST_COUNT(faults); i++) {
        bucket_fail(faults[i].fault, faults[i].words, 1000);
        save_ends(faults[i].status, faults[i].says, alone, "old", "s", NULL);
        eventually(!bucket_files.uploads);
    }
    bucket_fail(0, "", 0);
    expect_text(pruned(alone, 1), "\"spared\":0");
    bucket_files.late_errors = 2;
    save_ends(MUSTER_ERR_IO, "InternalError", alone, "old", "s", NULL);
    loads(alone, NULL, "s");
    expect(state_holds(&state, 1));
}

static void save_again_and_catch_up(const side *alone, const char *name)
{
    expect(bucket_faults_left() == 0);
    state_fill(&state, 3);
    saves(alone, name, "s");
    bucket_catch_up();
    state_fill(&state, 4);
    loads(alone, name, "s");
    expect(state_holds(&state, 3));
}

/* The late request's second try succeeds. Its files are gone by the time that the first arrives. */
static void a_manifest_that_arrives_late_undoes_no_later_save(void)
{
    side *alone = start("");
    static const char *const names[] = {"old", "new"};
    for (size_t i = 0; i < MST_COUNT(names); i++) {
        bucket_fail(BUCKET_IS_LATE, job_text("PUT /b/p/%s/muster.jsonl", names[i]), 1);
        saves(alone, names[i], "s");
        save_again_and_catch_up(alone, names[i]);
    }
}

static void a_removal_that_arrives_late_removes_no_later_save(void)
{
    side *alone = start("");
    bucket_fail(BUCKET_IS_LATE, "DELETE /b/p/old/muster.jsonl", 1);
    expect_ok(muster_checkpoint_remove(alone->worker, "s", "old", NULL));
    expect(!*names_in(alone));
    save_again_and_catch_up(alone, "old");
}

static void a_server_that_takes_no_conditions_serves_too(void)
{
    static const int codes[] = {400, 412, 501};
    side *alone = start("");
    for (size_t i = 0; i < MST_COUNT(codes); i++) {
        bucket_files.condition_refusal = codes[i];
        state_fill(&state, 10 + i);
        saves(alone, "old", "s");
        saves(alone, "new", "s");
        expect_ok(muster_checkpoint_remove(alone->worker, "s", "new", NULL));
        state_fill(&state, 2);
        loads(alone, NULL, "s");
        expect(state_holds(&state, 10 + i) && strcmp(names_in(alone), "old|") == 0);
    }
}

static void prune_aborts_the_uploads_that_a_save_could_not(void)
{
    side *alone = start("attempts=1");
    bucket_fail(BUCKET_BREAKS, "*uploadId=", 1000);
    save_ends(MUSTER_ERR_IO, "HTTP 500", alone, "new", "s", NULL);
    expect_ok(muster_store_close(alone->worker, "s"));
    bucket_fail(0, "", 0);
    expect_ok(muster_store_open(alone->worker, "s",
                                job_text("s3://b/p?endpoint=http://127.0.0.1:%d", bucket.port)));
    expect(bucket_files.uploads == 1);
    expect_text(pruned(alone, 1), "\"removed\":1");
    expect(!bucket_files.uploads && strcmp(names_in(alone), "old|") == 0);
}

static void a_load_that_fails_says_why(void)
{
    side *alone = start("attempts=2");
    bucket_fail(BUCKET_LOSES, "*.safetensors", 1000);
    load_ends(MUSTER_ERR_CORRUPT, "rank0-0.safetensors: it is missing", alone, "old", "s", NULL);
    bucket_fail(BUCKET_IS_A_WEB_SERVER, "*.safetensors", 1000);
    load_ends(MUSTER_ERR_CORRUPT, "rank0-0.safetensors", alone, "old", "s", NULL);
    bucket_fail(BUCKET_FORBIDS, "*muster.jsonl", 1000);
    load_ends(MUSTER_ERR_DENIED, "AccessDenied", alone, NULL, "s", NULL);
    bucket_fail(BUCKET_IS_SILENT, "GET", 1000);
    load_ends(MUSTER_ERR_TIMEOUT, "its store", alone, "old", "s", OPTIONS(.timeout_ms = 200));
    expect(state_holds(&state, 2));
}

const scene scenes[] = {
    SCENE(a_failure_that_may_pass_is_tried_again, 1, FIXED | NO_MPI),
    SCENE(a_save_that_fails_aborts_its_upload_and_harms_nothing, 1, FIXED | NO_MPI),
    SCENE(a_manifest_that_arrives_late_undoes_no_later_save, 1, FIXED | NO_MPI),
    SCENE(a_removal_that_arrives_late_removes_no_later_save, 1, FIXED | NO_MPI),
    SCENE(a_server_that_takes_no_conditions_serves_too, 1, FIXED | NO_MPI),
    SCENE(prune_aborts_the_uploads_that_a_save_could_not, 1, FIXED | NO_MPI),
    SCENE(a_load_that_fails_says_why, 1, FIXED | NO_MPI),
    {0},
};
