/* Saves and loads in a directory, under faults. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ops/checkpoint_op.h"
#include "store/fs/file_actions.h" /* these two come before the scenes' own names */

#include "checkpoint/saved.h"

/* ---- Hooks ----------------------------------------------------------------------------------- */

static atomic_int steps_to_live;      /* 0: no limit */
static atomic_int full_at = -1;       /* the action that finds the disk full */
static atomic_int held_at = -1, held; /* the action that waits, and how many have begun to */
static atomic_int part_ms;
static atomic_bool is_abandoned; /* the request that is held */

static _Atomic enum {
    RENAMES_PASS,
    NEXT_RENAME_STALLS,
    RENAME_STALLED,
    RENAME_GOES_ON
} renaming;

static void take_step(void)
{
    if (steps_to_live && --steps_to_live == 0)
        raise(SIGKILL);
}

static bool is_held(const mst_file_request *request)
{
    if (held_at != (int)request->action)
        return false;
    is_abandoned = request->base.abandoned;
    return true;
}

/* Has a save's folder listed while it is empty, and its mark made before the lister goes on. */
static _Atomic enum {
    NO_RACE,
    RACE_SET,
    FOLDER_MADE,
    FOLDER_LISTED,
    MARK_MADE
} race;

static void race_before(const mst_file_root *root, const mst_file_request *request)
{
    char folder[PATH_MAX];
    if (race != RACE_SET || request->action != MST_FILE_MARK)
        return;
    snprintf(folder, sizeof folder, "%s/%s", root->path, request->path);
    *strrchr(folder, '/') = '\0';
    expect(mkdir(folder, 0700) == 0);
    race = FOLDER_MADE;
    eventually(race == FOLDER_LISTED);
}

static void race_after(const mst_file_request *request)
{
    if (race == FOLDER_LISTED && request->action == MST_FILE_MARK)
        race = MARK_MADE;
    if (race != FOLDER_MADE || request->action != MST_FILE_LIST || !strstr(request->path, "/save-"))
        return;
    race = FOLDER_LISTED;
    eventually(race == MARK_MADE);
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(mst_file_action_run) __real_mst_file_action_run, __wrap_mst_file_action_run;
__typeof__(mst_checkpoint_op_renew) __real_mst_checkpoint_op_renew, __wrap_mst_checkpoint_op_renew;
__typeof__(rename) __real_rename, __wrap_rename;

void __wrap_mst_file_action_run(const mst_file_root *root, mst_file_request *request)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    if (mst_changes_file(&request->base))
        take_step();
    held += held_at == (int)request->action;
    eventually(!is_held(request));
    if (request->action == MST_FILE_PART && part_ms) {
        pthread_mutex_lock(&one_at_a_time);
        job_nap(part_ms);
        pthread_mutex_unlock(&one_at_a_time);
    }
    race_before(root, request);
    if (full_at == (int)request->action)
        mst_store_request_fail(&request->base, MUSTER_ERR_RESOURCE, "%s", strerror(ENOSPC));
    else
        __real_mst_file_action_run(root, request);
    race_after(request);
}

void __wrap_mst_checkpoint_op_renew(mst_op *op)
{
    take_step();
    __real_mst_checkpoint_op_renew(op);
}

int __wrap_rename(const char *from, const char *to)
{
    bool stalls = renaming == NEXT_RENAME_STALLS;
    if (stalls) {
        renaming = RENAME_STALLED;
        eventually(renaming == RENAME_GOES_ON);
    }
    take_step();
    int result = __real_rename(from, to);
    take_step();
    if (stalls)
        renaming = RENAMES_PASS;
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static side *open_side(const char *name, int first, int size)
{
    return side_with(name, first, size, store_url(""));
}

/* ---- kill -9 --------------------------------------------------------------------------------- */

/* Rank 1 has a file of two parts, and rank 0 one of a single piece. */
static const uint64_t cuts[] = {0, 1000, (8 << 20) + 2000};

static int gather_by_socket(const void *mine, void *all, size_t bytes, void *user)
{
    const int *fd_and_rank = user;
    memcpy((char *)all + (size_t)fd_and_rank[1] * bytes, mine, bytes);
    return send(fd_and_rank[0], mine, bytes, MSG_NOSIGNAL) != (ssize_t)bytes ||
           recv(fd_and_rank[0], (char *)all + !fd_and_rank[1] * bytes, bytes, MSG_WAITALL) !=
               (ssize_t)bytes;
}

static muster *worker_with(char *memory, uint64_t first, uint64_t end)
{
    muster *worker;
    muster_pool *state;
    const muster_array box = {
        "w", "uint8", 1, 1, &cuts[2], &first, &(uint64_t){end - first}, .base = memory + first};
    expect_ok(muster_open((const char *[]){"LOG=off", NULL}, &worker));
    expect_ok(muster_store_open(worker, "s", store_url("")));
    expect_ok(muster_state_create(
        worker, &(muster_state_params){sizeof(muster_state_params), "s", &box, .count = 1},
        &state));
    return worker;
}

/* Exits with 0 if the save was OK, and with 3 if it has lost the other rank. */
static _Noreturn void save_as_rank(int rank, int fd, char *memory, char version, int steps)
{
    muster *worker = worker_with(memory, cuts[rank], cuts[rank + 1]);
    muster_group *group;
    muster_request *request;
    expect_ok(muster_group_from_allgather(worker, rank, 2, gather_by_socket, (int[]){fd, rank}, "g",
                                          NULL, &group));
    memset(memory + cuts[rank], version, cuts[rank + 1] - cuts[rank]);
    steps_to_live = steps;
    expect_ok(muster_save(group, "s", "latest", &WHOLE("s"), 1, &version, 1, NULL, &request));
    muster_status status = muster_wait(request, MUSTER_FOREVER);
    muster_close(worker);
    _exit(status == MUSTER_OK ? 0 : status == MUSTER_ERR_MEMBER_LOST ? 3 : 1);
}

/* Returns whether the victim has died. `promised` is whether a rank has heard OK. */
static bool run_save(char *memory, char version, int victim, int steps, bool *promised)
{
    int ends[2], status;
    pid_t ranks[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    for (int rank = 0; rank < 2; rank++)
        if ((ranks[rank] = fork()) == 0)
            save_as_rank(rank, ends[rank], memory, version, rank == victim ? steps : 0);
    close(ends[0]);
    close(ends[1]);
    bool died = *promised = false;
    for (int rank = 0; rank < 2; rank++) {
        expect(waitpid(ranks[rank], &status, 0) == ranks[rank]);
        bool killed = rank == victim && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        expect(killed || (WIFEXITED(status) && WEXITSTATUS(status) % 3 == 0));
        died |= killed;
        *promised |= status == 0;
    }
    expect(died || *promised);
    return died;
}

/* Prunes, loads the newest, and returns its version. */
static char restart(char *memory)
{
    const side alone = {.worker = worker_with(memory, 0, cuts[2])};
    muster_group *group;
    muster_request *request;
    eventually(strstr(pruned(&alone, 1), "\"spared\":0"));
    expect(count_paths("*/*", NULL) == 2 && count_paths("*/*/*.safetensors", NULL) == 2);
    expect_ok(muster_group_self(alone.worker, "alone", &group));
    expect_ok(muster_load(group, "s", NULL, &WHOLE("s"), 1, NULL, &request));
    expect_ok(muster_wait(request, MUSTER_FOREVER));
    char version = *(const char *)muster_request_data(request, NULL);
    expect(*memory == version && memcmp(memory, memory + 1, cuts[2] - 1) == 0);
    muster_close(alone.worker);
    return version;
}

/* A step is the start of a stage, a change to the store, or either side of the manifest's rename.
 */
static void a_rank_may_be_killed_at_any_step_of_a_save(void)
{
    char *memory = job_keep(cuts[2]), next = 1, stored = next++;
    bool promised;
    run_save(memory, stored, 0, 0, &promised);
    for (int victim = 0; victim < 2; victim++) {
        int kept = 0, steps = 1;
        for (bool died = true; died; steps++, next++) {
            died = run_save(memory, next, victim, steps, &promised);
            char found = restart(memory);
            expect(found == next || (found == stored && !promised));
            kept += found == stored;
            stored = found;
        }
        expect(kept >= 6 && steps < 40);
    }
}

/* ---- A disk that is full, slow or stuck ------------------------------------------------------ */

static test_state large_state(const side *owner, uint64_t rows, uint64_t salt)
{
    test_box box = box_split(owner, "w", rows, 1024, 0);
    box.dtype = "row";
    box.element_bytes = 16;
    return STATE(owner, "s", salt, box);
}

static void a_save_that_fails_leaves_nothing_and_harms_nothing(void)
{
    static const struct {
        mst_file_action action;
        int rank;
    } faults[] = {{MST_FILE_MARK, 0},
                  {MST_FILE_BEGIN, 1},
                  {MST_FILE_PART, 0},
                  {MST_FILE_COMPLETE, 1},
                  {MST_FILE_REPLACE, 0}};
    side *team = open_side("team", 0, 2);
    test_state state = large_state(team, 1030, 1);
    saves(team, "c", "s");
    state_fill(&state, 2);
    for (size_t i = 0; i < MST_COUNT(faults); i++) {
        full_at = team->rank == faults[i].rank ? (int)faults[i].action : -1;
        save_ends(MUSTER_ERR_RESOURCE, "No space left", team, i % 2 ? "c" : "d", "s", NULL);
        eventually(count_paths("*", NULL) == 1 && count_paths("c/*", NULL) == 2);
        job_sync();
    }
    loads(team, NULL, "s");
    expect(state_holds(&state, 1));
}

static void a_save_outlasts_the_default_timeout_while_it_gets_on(void)
{
    job_set("TIMEOUT=1s");
    side *team = side_with("team", 0, 2, store_url("?sync=no"));
    muster_pool *state;
    muster_array box = {"w", "uint8", 1, 1, .shape = &(uint64_t){56 << 20}};
    expect_ok(muster_state_create(
        team->worker,
        &(muster_state_params){sizeof(muster_state_params), "s", &box, .count = (size_t)team->rank},
        &state));
    save_ends(MUSTER_OK, "", team, "warm", "s", OPTIONS(.timeout_ms = MUSTER_FOREVER));
    part_ms = 200;
    saves(team, "slow", "s");
    save_ends(MUSTER_ERR_TIMEOUT, "timed out", team, "late", "s", OPTIONS(.timeout_ms = 400));
    part_ms = 0;
    expect(strcmp(names_in(team), "warm|slow|") == 0);
}

static void a_stuck_disk_holds_up_no_one(void)
{
    side *team = open_side("team", 0, 2);
    test_state state = STATE(team, "s", 1, box_split(team, "w", 10, 10, 0));
    saves(team, "c", "s");
    held_at = team->rank ? MST_FILE_READ : -1;
    load_ends(MUSTER_ERR_TIMEOUT, "its store", team, "c", "s", OPTIONS(.timeout_ms = 300));
    state_fill(&state, 2);
    held_at = -1;
    saves(team, "d", "s");
    expect(state_holds(&state, 2));
    loads(team, "c", "s");
    expect(state_holds(&state, 1));
}

/* ---- Others in the store --------------------------------------------------------------------- */

static muster_request *start_held_save(const side *owner, const char *name, mst_file_action action)
{
    muster_request *request;
    held = 0;
    held_at = (int)action;
    expect_ok(muster_save(owner->group, "s", name, &WHOLE("s"), 1, NULL, 0, NULL, &request));
    eventually(held);
    return request;
}

static void prune_spares_a_running_save_and_one_that_it_takes_fails(void)
{
    side *one = open_side("one", 0, 1), *other = open_side("other", 0, 1);
    test_state state = large_state(one, 520, 1);
    muster_request *request = start_held_save(one, "c", MST_FILE_PART);
    expect_text(pruned(other, 0), "\"removed\":0,\"bytes\":0,\"spared\":1");
    expect(!*names_in(other));
    held_at = -1;
    expect_good(request);

    state_fill(&state, 2);
    request = start_held_save(one, "c", MST_FILE_LIST);
    const char *mark;
    expect(count_paths("c/*/running", &mark) == 1 && unlink(mark) == 0);
    held_at = -1;
    expect_end(request, MUSTER_ERR_EXPIRED, "was pruned");
    loads(one, "c", "s");
    expect(state_holds(&state, 1));
}

static void a_name_keeps_its_old_contents_until_the_new_are_whole(void)
{
    side *one = open_side("one", 0, 1), *other = open_side("other", 0, 1);
    test_state ours = STATE(one, "s", 1, {.name = "x"}),
               theirs = STATE(other, "s", 9, {.name = "x"});
    saves(one, "a", "s");
    saves(one, "b", "s");
    state_fill(&ours, 2);
    muster_request *request = start_held_save(one, "a", MST_FILE_REPLACE);
    loads(other, "a", "s");
    expect(state_holds(&theirs, 1) && strcmp(names_in(other), "a|b|") == 0);
    held_at = -1;
    expect_good(request);
    loads(other, NULL, "s");
    expect(state_holds(&theirs, 2) && strcmp(names_in(other), "b|a|") == 0);
    expect(count_paths("a/save-*", NULL) == 1);
}

static void a_link_to_a_checkpoint_loads_but_is_never_changed(void)
{
    side *one = open_side("one", 0, 1);
    test_state state = STATE(one, "s", 1, {.name = "x"});
    saves(one, "step-1", "s");
    const char *target;
    expect(count_paths("step-1", &target) == 1);
    expect(symlink("step-1",
                   job_text("%.*slatest", (int)(strlen(target) - strlen("step-1")), target)) == 0);
    expect(strcmp(names_in(one), "step-1|") == 0);
    expect_status(muster_checkpoint_remove(one->worker, "s", "latest", NULL), MUSTER_ERR_INVALID);
    state_fill(&state, 2);
    save_ends(MUSTER_ERR_INVALID, "is a link", one, "latest", "s", NULL);
    pruned(one, 1);
    loads(one, "latest", "s");
    expect(state_holds(&state, 1));
}

static void a_save_that_is_canceled_on_a_stalled_disk_replaces_nothing(void)
{
    side *one = open_side("one", 0, 1), *other = open_side("other", 0, 1);
    test_state ours = STATE(one, "s", 1, {.name = "x"});
    saves(one, "a", "s");
    state_fill(&ours, 2);
    muster_request *request = start_held_save(one, "a", MST_FILE_REPLACE);
    muster_cancel(request);
    muster_request_free(request);
    eventually(is_abandoned);
    held_at = -1;
    side_close(one);
    test_state theirs = STATE(other, "s", 9, {.name = "x"});
    loads(other, "a", "s");
    expect(state_holds(&theirs, 1));
}

/* A save that is still running then ends last. One that was canceled must not take effect. */
static void a_rename_that_stalls_undoes_no_later_save(void)
{
    side *one = open_side("one", 0, 1), *other = open_side("other", 0, 1);
    test_state early = STATE(one, "s", 1, {.name = "x"}),
               late = STATE(other, "s", 2, {.name = "x"});
    for (int canceled = 0; canceled < 2; canceled++) {
        muster_request *request;
        state_fill(&early, 1);
        renaming = NEXT_RENAME_STALLS;
        expect_ok(muster_save(one->group, "s", "a", &WHOLE("s"), 1, NULL, 0, NULL, &request));
        eventually(renaming == RENAME_STALLED);
        if (canceled)
            muster_request_free(request);
        state_fill(&late, 2);
        saves(other, "a", "s");
        renaming = RENAME_GOES_ON;
        eventually(renaming == RENAMES_PASS);
        if (!canceled)
            expect_good(request);
        state_fill(&late, 3);
        loads(other, "a", "s");
        expect(state_holds(&late, canceled ? 2 : 1));
    }
}

static void two_jobs_may_save_under_one_name(void)
{
    side *jobs[] = {open_side("a", 0, 2), open_side("b", 1, 2)};
    test_state states[2];
    for (unsigned i = 0; i < 2; i++)
        states[i] = STATE(jobs[i], "s", 0, box_split(jobs[i], "w", 50, 50, i));
    for (uint64_t round = 0; round < 10; round++) {
        muster_request *requests[2];
        for (unsigned i = 0; i < 2; i++) {
            char salt = (char)(2 * round + i);
            state_fill(&states[i], (uint64_t)salt);
            expect_ok(muster_save(jobs[i]->group, "s", "c", &WHOLE("s"), 1, &salt, 1, NULL,
                                  &requests[i]));
        }
        pruned(jobs[0], 0);
        expect_good(requests[0]);
        expect_good(requests[1]);
        expect_ok(muster_load(jobs[0]->group, "s", "c", &WHOLE("s"), 1, NULL, requests));
        expect_ok(muster_wait(*requests, MUSTER_FOREVER));
        uint64_t salt = *(const uint8_t *)muster_request_data(*requests, NULL);
        expect(salt / 2 == round && state_holds(&states[0], salt));
        expect_good(*requests);
    }
    eventually(strstr(pruned(jobs[0], 1), "\"spared\":0"));
    expect(count_paths("c/save-*", NULL) == 1);
}

static void pruning_spares_a_save_that_has_only_made_its_folder(void)
{
    side *one = open_side("one", 0, 1), *other = open_side("other", 0, 1);
    test_state state = STATE(one, "s", 1, {.name = "x"});
    saves(one, "a", "s");
    state_fill(&state, 2);
    muster_request *request;
    race = RACE_SET;
    held_at = MST_FILE_WRITE;
    expect_ok(muster_save(one->group, "s", "a", &WHOLE("s"), 1, NULL, 0, NULL, &request));
    eventually(race == FOLDER_MADE);
    pruned(other, 0);
    expect(race == MARK_MADE);
    held_at = -1;
    expect_good(request);
    state_fill(&state, 3);
    loads(one, "a", "s");
    expect(state_holds(&state, 2));
}

static void ranks_that_see_different_directories_save_nothing(void)
{
    side *team = side_with("team", 0, 2, store_url(job.rank ? "-elsewhere" : ""));
    STATE(team, "s", 1, box_split(team, "w", 10, 10, 0));
    save_ends(MUSTER_ERR_EXPIRED, "do not all see the same store", team, "c", "s", NULL);
    expect(!*names_in(team));
}

/* ---- Damage ---------------------------------------------------------------------------------- */

static void flip(const char *path, off_t at)
{
    char byte;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    expect(pread(fd, &byte, 1, at) == 1);
    byte = (char)(byte ^ 1 << at % 8);
    expect(pwrite(fd, &byte, 1, at) == 1 && close(fd) == 0);
}

static off_t size_of(const char *path)
{
    struct stat about;
    expect(stat(path, &about) == 0);
    return about.st_size;
}

static void is_corrupt(const side *owner, const char *path)
{
    const char *file = strstr(path, "/store/") + strlen("/store/");
    load_ends(MUSTER_ERR_CORRUPT, file, owner, NULL, "s", NULL);
    expect_status(muster_checkpoint_verify(owner->worker, "s", "c", NULL), MUSTER_ERR_CORRUPT);
    expect_text(muster_error(), file);
}

static void a_flipped_bit_anywhere_is_corrupt(void)
{
    side *one = open_side("one", 0, 1);
    test_state state = STATE(one, "s", 1, box_split(one, "w", 3, 3, 0), {.name = "x"});
    SET_VALUES(&state, "step", "1");
    saves(one, "older", "s");
    saves(one, "c", "s");
    state_fill(&state, 2);
    for (int i = 0; i < 2; i++) {
        const char *path;
        expect(count_paths(i ? "c/muster.jsonl" : "c/*/*.safetensors", &path) == 1);
        off_t size = size_of(path);
        for (off_t at = size - 1; at >= 0; at -= 5) {
            flip(path, at);
            is_corrupt(one, path);
            flip(path, at);
        }
        expect(state_holds(&state, 2));
    }
    loads(one, NULL, "s");
    expect(state_holds(&state, 1));
}

static void a_file_that_is_short_long_or_missing_is_corrupt_on_all_ranks(void)
{
    side *team = open_side("team", 0, 2);
    test_state state = STATE(team, "s", 1, box_split(team, "w", 100, 100, 0));
    saves(team, "older", "s");
    state_fill(&state, 2);
    for (int i = 0; i < 7; i++) {
        const char *path;
        saves(team, "c", "s");
        expect(count_paths(i < 4 ? "c/*/rank1-*" : "c/muster.jsonl", &path) == 1);
        off_t size = size_of(path), sizes[] = {size - 1, size + 1, 0};
        job_sync();
        expect(job.rank || (i == 3 ? unlink(path) : truncate(path, sizes[i % 4])) == 0);
        job_sync();
        is_corrupt(team, path);
        job_sync();
    }
    loads(team, "older", "s");
    expect(state_holds(&state, 1));

    /* A damaged manifest is passed over once a newer one is there, and its files are kept. */
    const char *path;
    expect(count_paths("c/muster.jsonl", &path) == 1);
    expect(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0);
    loads(team, NULL, "s");
    expect_text(pruned(team, 1), "\"removed\":0");
    job_sync();
    expect(job.rank ||
           (!muster_checkpoint_remove(team->worker, "s", "c", NULL) && !count_paths("c", NULL)));
}

const scene scenes[] = {
    SCENE(a_rank_may_be_killed_at_any_step_of_a_save, 1, FIXED | NO_MPI),
    SCENE(a_save_that_fails_leaves_nothing_and_harms_nothing, 2, FIXED),
    SCENE(a_save_outlasts_the_default_timeout_while_it_gets_on, 2, FIXED),
    SCENE(a_stuck_disk_holds_up_no_one, 2, FIXED),
    SCENE(prune_spares_a_running_save_and_one_that_it_takes_fails, 1, FIXED),
    SCENE(a_name_keeps_its_old_contents_until_the_new_are_whole, 1, FIXED),
    SCENE(a_link_to_a_checkpoint_loads_but_is_never_changed, 1, FIXED),
    SCENE(a_save_that_is_canceled_on_a_stalled_disk_replaces_nothing, 1, FIXED),
    SCENE(a_rename_that_stalls_undoes_no_later_save, 1, FIXED),
    SCENE(two_jobs_may_save_under_one_name, 2, FIXED),
    SCENE(pruning_spares_a_save_that_has_only_made_its_folder, 1, FIXED),
    SCENE(ranks_that_see_different_directories_save_nothing, 2, FIXED),
    SCENE(a_flipped_bit_anywhere_is_corrupt, 1, FIXED),
    SCENE(a_file_that_is_short_long_or_missing_is_corrupt_on_all_ranks, 2, FIXED),
    {0},
};
