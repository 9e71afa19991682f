#include "runtime/loop.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/affinity.h"
#include "runtime/thread.h"
#include "util/fork.h"

#define SLICES_TIME (50 * MST_US)  /* of long work, before the loop looks for events again */
#define WATCH_PERIOD (50 * MST_US) /* between looks at the descriptors, while awake */
#define THREAD_SPIN (50 * MST_US)  /* how long each driver polls in vain before it sleeps */
#define CALLER_SPIN (500 * MST_US)
#define CALLER_GREED (5 * MST_US) /* before it starts to yield its core */
#define NAP_MIN (20 * MST_US)
#define NAP_MAX (4 * MST_MS)

/* Waking a thread costs more than a small operation does. So for DOZE_SPAN after a call the
 * progress thread sleeps only DOZE at a time, and further calls need not wake it. */
#define DOZE (250 * MST_US)
#define DOZE_SPAN (2 * MST_MS)

enum {
    EVENTS_MAX = 32
};

typedef struct driver {
    int bell; /* an eventfd that ends its sleep */
    bool asleep;
    int woken_from; /* the CPU of the thread that woke it, if one did; or -1 */
    mst_time wakes_at, worked_at, spin;
} driver;

struct mst_loop {
    pthread_mutex_t lock;
    atomic_int entering;    /* threads that want the lock */
    pthread_cond_t entered; /* one of them got it */

    /* For waiting callers that do not drive. A condition on `lock` itself would take it back
     * without counting as entering, and a busy driver would never let them in. */
    pthread_mutex_t news_lock;
    pthread_cond_t news;
    uint64_t news_count; /* changed under both locks */
    int awaiting;

    unsigned lineage;
    cpu_set_t cpus;
    mst_thread progress;
    bool running, stopping, caller_drives;
    driver thread, caller;
    mst_time called_at, waited_at, polled_at;
    int work_items;
    mst_affinity affinity;

    mst_list tasks, slices, pollers;
    mst_list *next_poller;
    mst_timers timers;

    int epoll;
    mst_time watched_at;
    struct epoll_event events[EVENTS_MAX];
    int event_count;
};

/* ---- Event sources --------------------------------------------------------------------------- */

void mst_task_post(mst_loop *loop, mst_task *task)
{
    if (!mst_listed(&task->node))
        mst_list_append(&loop->tasks, &task->node);
}

void mst_task_post_slice(mst_loop *loop, mst_task *task)
{
    if (!mst_listed(&task->node))
        mst_list_append(&loop->slices, &task->node);
}

void mst_task_cancel(mst_task *task)
{
    mst_list_remove(&task->node);
}

void mst_timer_start(mst_loop *loop, mst_timer *timer, mst_time when)
{
    mst_timers_remove(&loop->timers, timer);
    if (when != MST_NEVER)
        mst_timers_add(&loop->timers, timer, when);
}

void mst_timer_stop(mst_loop *loop, mst_timer *timer)
{
    mst_timers_remove(&loop->timers, timer);
}

muster_status mst_watch_start(mst_loop *loop, mst_watch *watch, uint32_t events, mst_error *error)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(loop->epoll, watch->started ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd, &event))
        return mst_fail(error, MUSTER_ERR_RESOURCE, "cannot watch a descriptor: %s",
                        mst_strerror(errno));
    watch->started = true;
    return MUSTER_OK;
}

void mst_watch_stop(mst_loop *loop, mst_watch *watch)
{
    if (!watch->started)
        return;
    watch->started = false;
    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < loop->event_count; i++)
        if (loop->events[i].data.ptr == watch)
            loop->events[i].data.ptr = NULL;
}

void mst_poller_start(mst_loop *loop, mst_poller *poller)
{
    if (!mst_listed(&poller->node))
        mst_list_append(&loop->pollers, &poller->node);
}

void mst_poller_stop(mst_loop *loop, mst_poller *poller)
{
    if (loop->next_poller == &poller->node)
        loop->next_poller = poller->node.next;
    mst_list_remove(&poller->node);
}

void mst_loop_count_work_items(mst_loop *loop, int change)
{
    loop->work_items += change;
}

/* ---- One turn: each step tells whether it did anything --------------------------------------- */

static bool run_first(mst_list *queue)
{
    mst_list *node = mst_list_take(queue);
    if (!node)
        return false;
    mst_task *task = MST_OWNER(node, mst_task, node);
    task->run(task);
    return true;
}

static bool run_tasks(mst_loop *loop)
{
    bool worked = false;
    while (run_first(&loop->tasks))
        worked = true;
    return worked;
}

static bool run_slices(mst_loop *loop, mst_time until)
{
    if (!run_first(&loop->slices))
        return false;
    do
        run_tasks(loop);
    while (mst_now() < until && run_first(&loop->slices));
    return true;
}

/* A callback may stop any poller, so the place in the list is kept where stopping can mend it. */
static mst_poller *next_poller(mst_loop *loop)
{
    mst_list *node = loop->next_poller;
    if (node == &loop->pollers)
        return NULL;
    loop->next_poller = node->next;
    return MST_OWNER(node, mst_poller, node);
}

static bool run_pollers(mst_loop *loop)
{
    bool worked = false;
    loop->next_poller = loop->pollers.next;
    for (mst_poller *poller; (poller = next_poller(loop));)
        worked |= poller->poll(poller);
    return worked;
}

static bool run_watches(mst_loop *loop, mst_time now)
{
    if (now - loop->watched_at < WATCH_PERIOD)
        return false;
    loop->watched_at = now;
    bool worked = false;
    loop->event_count = epoll_wait(loop->epoll, loop->events, EVENTS_MAX, 0);
    for (int i = 0; i < loop->event_count; i++) {
        mst_watch *watch = loop->events[i].data.ptr;
        if (watch && watch->ready) {
            watch->ready(watch, loop->events[i].events);
            worked = true;
        }
    }
    loop->event_count = 0;
    return worked;
}

static bool run_timers(mst_loop *loop, mst_time now)
{
    bool worked = false;
    for (mst_timer *timer; (timer = loop->timers.first) && timer->when <= now; worked = true) {
        mst_timers_remove(&loop->timers, timer);
        timer->fire(timer);
    }
    return worked;
}

static bool turn(mst_loop *loop, mst_time now)
{
    bool worked = run_pollers(loop);
    loop->polled_at = worked ? now : loop->polled_at;
    worked |= run_watches(loop, now);
    worked |= run_timers(loop, now);
    worked |= run_tasks(loop);
    worked |= run_slices(loop, now + SLICES_TIME);
    return worked;
}

/* ---- Driving --------------------------------------------------------------------------------- */

muster_status mst_loop_check(const mst_loop *loop)
{
    if (loop->lineage == mst_lineage())
        return MUSTER_OK;
    return mst_fail(mst_thread_error(), MUSTER_ERR_INVALID,
                    "this process was forked, and the worker is its parent's");
}

void mst_loop_enter(mst_loop *loop)
{
    if (pthread_mutex_trylock(&loop->lock) == 0)
        return;
    loop->entering++;
    pthread_mutex_lock(&loop->lock);
    loop->entering--;
    pthread_cond_broadcast(&loop->entered);
}

/* A mutex is not fair: a busy driver that only unlocked it would get it straight back. */
static void let_others_in(mst_loop *loop)
{
    if (loop->entering > 0)
        pthread_cond_wait(&loop->entered, &loop->lock); /* NOLINT: any wake-up will do */
}

static void wake(driver *self)
{
    if (self->asleep) {
        self->woken_from = sched_getcpu();
        eventfd_write(self->bell, 1);
    }
    self->asleep = false;
}

static void sleep_until(mst_loop *loop, driver *self, mst_time until, bool watching)
{
    struct pollfd fds[] = {{.fd = self->bell, .events = POLLIN},
                           {.fd = loop->epoll, .events = POLLIN}};
    mst_time left = until - mst_now();
    struct timespec span = mst_timespec(MST_MAX(left, 0));
    self->asleep = true;
    self->woken_from = -1;
    self->wakes_at = until;
    pthread_mutex_unlock(&loop->lock);

    eventfd_t rung;
    if (ppoll(fds, watching ? 2 : 1, until == MST_NEVER ? NULL : &span, NULL) > 0 && fds[0].revents)
        eventfd_read(self->bell, &rung);

    mst_loop_enter(loop);
    self->asleep = false;
    loop->watched_at = 0;
}

/* Readies the pollers for a sleep, and returns when it must end. Naps grow with the time idle. */
static mst_time next_event(mst_loop *loop, mst_time now, mst_time idle)
{
    mst_rest rest = MST_SLEEP;
    loop->next_poller = loop->pollers.next;
    for (mst_poller *poller; rest != MST_STAY && (poller = next_poller(loop));) {
        mst_rest its = poller->rest ? poller->rest(poller) : MST_NAP;
        rest = MST_MAX(rest, its);
    }
    if (rest == MST_STAY || !mst_list_empty(&loop->tasks) || !mst_list_empty(&loop->slices))
        return now;
    mst_time nap = MST_MIN(NAP_MIN + idle / 16, NAP_MAX);
    mst_time until = rest == MST_NAP ? now + nap : MST_NEVER;
    return loop->timers.first ? MST_MIN(until, loop->timers.first->when) : until;
}

/* Woken on a caller's core, the progress thread has taken that core in the middle of the call. To
 * spin there would only keep the caller from its result. */
static mst_time spin_of(const mst_loop *loop, const driver *self)
{
    return self == &loop->thread && self->woken_from == sched_getcpu() ? 0 : self->spin;
}

/* One turn from `start`, which is now. Then a sleep until `limit` at the latest, if there has been
 * nothing to do for a while. */
static void drive(mst_loop *loop, driver *self, mst_time start, mst_time limit)
{
    bool worked = turn(loop, start);
    mst_time now = mst_now();
    if (worked && self == &loop->thread)
        mst_affinity_note_turn(&loop->affinity, start, now);
    if (worked)
        self->worked_at = now;
    mst_time idle = now - self->worked_at;

    if (idle >= (worked ? self->spin : spin_of(loop, self)) ||
        (!worked && loop->work_items && now - loop->polled_at >= self->spin)) {
        mst_time until = next_event(loop, now, idle);
        if (until > now && limit > now) {
            sleep_until(loop, self, MST_MIN(until, limit), true);
            return;
        }
    }
    /* A caller may share its core with the rank that it waits for. The progress thread does not
     * yield: beside a spinning application, that would cost it a whole time slice. */
    if (idle > CALLER_GREED && self == &loop->caller)
        sched_yield();
    let_others_in(loop);
}

/* On a shared core, long work that starts just after a wait would keep the caller from its next
 * call until the scheduler's tick. So the thread first steps aside, once. */
static void give_way(mst_loop *loop, mst_time turn_start)
{
    if (!loop->stopping && loop->thread.worked_at - turn_start > NAP_MIN &&
        turn_start - loop->waited_at < DOZE)
        sleep_until(loop, &loop->thread, mst_now() + DOZE, false);
}

static void progress(void *argument)
{
    mst_loop *loop = argument;
    mst_affinity_shorten_slices();
    mst_loop_enter(loop);
    while (!loop->stopping) {
        mst_time now = mst_now();
        if (loop->caller_drives) {
            sleep_until(loop, &loop->thread, MST_NEVER, false);
            continue;
        }
        drive(loop, &loop->thread, now, now - loop->called_at < DOZE_SPAN ? now + DOZE : MST_NEVER);
        give_way(loop, now);
    }
    pthread_mutex_unlock(&loop->lock);
}

void mst_loop_leave(mst_loop *loop)
{
    run_tasks(loop);
    loop->called_at = loop->thread.worked_at = mst_now();
    loop->thread.worked_at -= THREAD_SPIN; /* short naps, but no spinning on the caller's core */
    if (loop->caller_drives)
        wake(&loop->caller);
    else if (loop->thread.wakes_at > loop->called_at + DOZE)
        wake(&loop->thread);
    pthread_mutex_unlock(&loop->lock);
}

void mst_loop_notify(mst_loop *loop)
{
    if (!loop->awaiting)
        return;
    pthread_mutex_lock(&loop->news_lock);
    loop->news_count++;
    pthread_mutex_unlock(&loop->news_lock);
    pthread_cond_broadcast(&loop->news);
}

static void await_news(mst_loop *loop, mst_time deadline)
{
    struct timespec until = mst_timespec(deadline);
    uint64_t seen = loop->news_count;
    wake(&loop->caller);
    loop->awaiting++;
    pthread_mutex_unlock(&loop->lock);

    pthread_mutex_lock(&loop->news_lock);
    for (int late = 0; loop->news_count == seen && !late;)
        late = pthread_cond_timedwait(&loop->news, &loop->news_lock, &until);
    pthread_mutex_unlock(&loop->news_lock);

    mst_loop_enter(loop);
    loop->awaiting--;
}

bool mst_loop_wait(mst_loop *loop, bool (*done)(void *subject), void *subject, mst_time deadline)
{
    run_tasks(loop);
    while (loop->caller_drives && !done(subject) && mst_now() < deadline)
        await_news(loop, deadline);
    if (loop->caller_drives || done(subject))
        return done(subject);

    loop->caller_drives = true;
    mst_time now = loop->caller.worked_at = mst_now();
    do
        drive(loop, &loop->caller, now, deadline);
    while (!done(subject) && (now = mst_now()) < deadline);
    loop->caller_drives = false;
    loop->waited_at = loop->caller.worked_at;
    mst_loop_notify(loop);
    return done(subject);
}

/* ---- Life ------------------------------------------------------------------------------------ */

static void init_locks(mst_loop *loop)
{
    mst_condition_init(&loop->news);
    pthread_cond_init(&loop->entered, NULL);
    pthread_mutex_init(&loop->lock, NULL);
    pthread_mutex_init(&loop->news_lock, NULL);
}

static muster_status open_descriptors(mst_loop *loop, mst_error *error)
{
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->thread = (driver){
        .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .woken_from = -1, .spin = THREAD_SPIN};
    loop->caller = (driver){.bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .spin = CALLER_SPIN};
    if (loop->epoll < 0 || loop->thread.bell < 0 || loop->caller.bell < 0)
        return mst_fail(error, MUSTER_ERR_RESOURCE, "cannot make the event loop: %s",
                        mst_strerror(errno));
    return MUSTER_OK;
}

const cpu_set_t *mst_loop_cpus(const mst_loop *loop)
{
    return &loop->cpus;
}

bool mst_loop_on_own_thread(const mst_loop *loop)
{
    return pthread_equal(pthread_self(), loop->progress.id);
}

muster_status mst_loop_create(const cpu_set_t *cpus, mst_loop **result, mst_error *error)
{
    mst_loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return mst_no_memory(error);
    init_locks(loop);
    loop->lineage = mst_lineage();
    mst_list_init(&loop->tasks);
    mst_list_init(&loop->slices);
    mst_list_init(&loop->pollers);
    if (cpus)
        loop->cpus = *cpus;
    loop->progress = (mst_thread){.name = "muster", .run = progress, .argument = loop};
    if (open_descriptors(loop, error) || mst_thread_start(&loop->progress, cpus, error)) {
        mst_loop_destroy(loop);
        return error->status;
    }
    loop->running = true;
    *result = loop;
    return MUSTER_OK;
}

void mst_loop_destroy(mst_loop *loop)
{
    if (!loop)
        return;
    if (loop->running) {
        mst_loop_enter(loop);
        loop->stopping = true;
        wake(&loop->thread);
        pthread_mutex_unlock(&loop->lock);
        pthread_join(loop->progress.id, NULL);
    }
    const int fds[] = {loop->epoll, loop->thread.bell, loop->caller.bell};
    for (size_t i = 0; i < MST_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    pthread_cond_destroy(&loop->news);
    pthread_cond_destroy(&loop->entered);
    pthread_mutex_destroy(&loop->news_lock);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}
