/*
 * Several workers that serve one address. The listeners belong to a *dispatcher*: one more worker,
 * which is hidden and has no thread. The *members* watch its descriptor, and whichever sees it
 * ready polls it under a lock. It reads which member a connection asks for, and leaves it in that
 * member's queue. So no member depends on any one other, and they may close in any order.
 */
#include "worker/worker.h"

#include <pthread.h>
#include <stdlib.h>

/*
 * Each connection wakes every member that watches. Linux also limits how many pollers one socket
 * may wake through nested ones, to 100 if the program puts its workers' descriptors in an epoll.
 */
#define MAX_WATCHERS 16
/* The connections that wait for members. Each has an equal share, so none can use up another's. */
#define MAX_WAITING 1024
#define LEAST_SHARE 16
/* Accepting on verbs takes several system calls, so a poll takes only a few. */
#define HANDOVERS_PER_POLL 4
#define WATCH_RETRY_NS (100 * QS_MS)

struct member {
    struct listener listener;
    struct sharing *sharing;
    qs_worker *worker;
    struct watch dispatcher_watch;
    struct watch news_watch;
    struct timer watch_retry;
    int news_fd; /* Another thread sets it: the queue has something, or this member should watch. */
    bool is_watching;
    /* The rest is under the lock. */
    bool is_open;
    bool should_watch;
    struct list waiting; /* Handovers, oldest first. */
    unsigned waiting_count;
};

struct sharing {
    struct dispatcher dispatcher;
    pthread_mutex_t lock;
    qs_worker *hidden;   /* Whoever has the lock owns it. */
    unsigned references; /* Under the lock: the members that may still touch any of this. */
    unsigned count;
    struct member members[];
};

/* The dispatcher. These run under the lock. */

static qs_status enqueue(struct dispatcher *dispatcher, uint64_t choice, struct handover *handover,
                         struct failure *failure)
{
    struct sharing *sharing = CONTAINER_OF(dispatcher, struct sharing, dispatcher);
    unsigned number = (uint32_t)choice % sharing->count;
    unsigned tries = choice & WIRE_ANY_WORKER ? sharing->count : 1;

    while (!sharing->members[number].is_open && --tries > 0)
        number = (number + 1) % sharing->count;
    struct member *member = &sharing->members[number];
    if (!member->is_open)
        return FAIL_INTO(failure, QS_CLOSED, "it asks for worker %u, which has closed", number);
    if (member->waiting_count >= max_u64(MAX_WAITING / sharing->count, LEAST_SHARE))
        return FAIL_INTO(failure, QS_AGAIN,
                         "%u connections wait for worker %u already; check that it polls",
                         member->waiting_count, number);
    list_append(&member->waiting, &handover->link);
    member->waiting_count++;
    os_event_set(member->news_fd);
    return QS_OK;
}

/* A log function runs only on its own worker's thread, so the dispatcher borrows the caller's. */
static qs_worker *hidden_worker_for(const struct member *member)
{
    qs_worker *hidden = member->sharing->hidden;

    hidden->options.log = member->worker->options.log;
    hidden->options.log_user = member->worker->options.log_user;
    return hidden;
}

static void poll_dispatcher(struct member *member)
{
    qs_worker *hidden = hidden_worker_for(member);

    worker_progress(hidden);
    if (qs_arm(hidden) != QS_OK)
        worker_disarm(hidden); /* Its descriptor is then ready, so it is polled again. */
    member->worker->stats.refused_lanes += hidden->stats.refused_lanes;
    hidden->stats.refused_lanes = 0;
}

static void appoint_watcher(struct sharing *sharing)
{
    for (struct member *it = sharing->members; it < sharing->members + sharing->count; it++) {
        if (it->is_open && !it->should_watch) {
            it->should_watch = true;
            os_event_set(it->news_fd);
            return;
        }
    }
}

/* A member. These run on its own thread. */

/* If another has the lock and leaves work undone, the descriptor stays ready. */
static void dispatcher_is_ready(struct watch *watch, unsigned readiness)
{
    struct member *member = CONTAINER_OF(watch, struct member, dispatcher_watch);

    (void)readiness;
    if (pthread_mutex_trylock(&member->sharing->lock) != 0)
        return;
    poll_dispatcher(member);
    pthread_mutex_unlock(&member->sharing->lock);
}

/* Returns 0 or -errno. */
static int start_watching(struct member *member)
{
    int error = os_poller_add(member->worker->poller, qs_worker_fd(member->sharing->hidden),
                              OS_READABLE, &member->dispatcher_watch);

    member->is_watching = !error;
    return error;
}

static void try_watching(struct timer *timer)
{
    struct member *member = CONTAINER_OF(timer, struct member, watch_retry);

    if (!member->is_watching && start_watching(member) != 0)
        timer_set(&member->worker->timers, timer, os_now_ns() + WATCH_RETRY_NS, try_watching);
}

static void finish_handovers(struct member *member, struct list *handovers, bool are_wanted)
{
    LIST_DRAIN (handover, handovers, struct handover, link) {
        list_remove(&handover->link);
        handover->finish(handover, member->worker, are_wanted);
    }
}

static void take_news(struct watch *watch, unsigned readiness)
{
    struct member *member = CONTAINER_OF(watch, struct member, news_watch);
    struct list taken;

    (void)readiness;
    list_init(&taken);
    pthread_mutex_lock(&member->sharing->lock);
    for (int i = 0; i < HANDOVERS_PER_POLL && member->waiting_count > 0; i++) {
        list_move_to_end(&taken, member->waiting.ends.next);
        member->waiting_count--;
    }
    if (member->waiting_count == 0)
        os_event_clear(member->news_fd);
    bool should_watch = member->should_watch;
    pthread_mutex_unlock(&member->sharing->lock);
    if (should_watch)
        try_watching(&member->watch_retry);
    finish_handovers(member, &taken, true);
}

static unsigned list_ports(struct listener *listener, union ip_address *ports, unsigned capacity)
{
    struct member *member = CONTAINER_OF(listener, struct member, listener);
    union ip_address all[QS_MAX_LANES];

    pthread_mutex_lock(&member->sharing->lock);
    unsigned count = (unsigned)min_u64(listening_ports(hidden_worker_for(member), all), capacity);
    pthread_mutex_unlock(&member->sharing->lock);
    memcpy(ports, all, count * sizeof(all[0]));
    return count;
}

static void let_go(struct member *member)
{
    struct sharing *sharing = member->sharing;

    pthread_mutex_lock(&sharing->lock);
    bool is_last = --sharing->references == 0;
    pthread_mutex_unlock(&sharing->lock);
    if (!is_last)
        return;
    /* It has no peer and no queue pair, so this has nothing to wait for. */
    qs_worker_close(hidden_worker_for(member));
    pthread_mutex_destroy(&sharing->lock);
    free(sharing);
}

static void leave(struct listener *listener)
{
    struct member *member = CONTAINER_OF(listener, struct member, listener);
    struct sharing *sharing = member->sharing;
    qs_worker *worker = member->worker;
    struct list unwanted;

    pthread_mutex_lock(&sharing->lock);
    member->is_open = false;
    list_take_all(&unwanted, &member->waiting);
    if (member->should_watch)
        appoint_watcher(sharing);
    pthread_mutex_unlock(&sharing->lock);

    timer_clear(&worker->timers, &member->watch_retry);
    if (member->is_watching)
        os_poller_remove(worker->poller, qs_worker_fd(sharing->hidden));
    os_poller_remove(worker->poller, member->news_fd);
    os_close(member->news_fd);
    finish_handovers(member, &unwanted, false);
    let_go(member);
}

/* Setting up. The caller owns every worker, so nothing here needs the lock. */

/* Returns 0 or -errno. Either way the member must leave. */
static int join(struct sharing *sharing, qs_worker *worker)
{
    struct member *member = &sharing->members[sharing->count];

    *member = (struct member){.listener = {leave, list_ports},
                              .sharing = sharing,
                              .worker = worker,
                              .dispatcher_watch.ready = dispatcher_is_ready,
                              .news_watch.ready = take_news,
                              .news_fd = os_event_open(),
                              .is_open = true,
                              .should_watch = sharing->count < MAX_WATCHERS};
    list_init(&member->waiting);
    sharing->count++;
    sharing->references++;
    int error = member->news_fd < 0 ? member->news_fd
                                    : os_poller_add(worker->poller, member->news_fd, OS_READABLE,
                                                    &member->news_watch);
    return !error && member->should_watch ? start_watching(member) : error;
}

/* The dispatcher checks no key. It may listen beyond this machine if every member could, and
 * likewise on RDMA. */
static qs_status open_hidden_worker(qs_worker *const *workers, unsigned count, qs_worker **hidden)
{
    qs_worker_options options =
        QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .key_file = "", .encryption = QS_ENCRYPTION_ON,
                          .pool_bytes = 1, .lane_timeout_ns = workers[0]->options.lane_timeout_ns);

    for (unsigned i = 0; i < count; i++) {
        if (!listening_may_be_public(workers[i]))
            options.flags = 0;
    }
    qs_status status = qs_worker_open(&options, hidden);
    for (unsigned i = 0; i < count && status == QS_OK; i++) {
        if (workers[i]->options.encryption == QS_ENCRYPTION_REQUIRED)
            privacy_bar_rdma(*hidden);
    }
    return status;
}

static qs_status check_workers(qs_worker *const *workers, unsigned count)
{
    struct failure failure;

    if (!workers)
        return fail_null("the list of workers");
    if (count == 0 || count > QS_MAX_SHARING_WORKERS)
        return FAIL(QS_INVALID, "%u workers cannot share an address; give from 1 to %d", count,
                    QS_MAX_SHARING_WORKERS);
    for (unsigned i = 0; i < count; i++) {
        if (!workers[i])
            return FAIL(QS_INVALID, "worker %u of the list is NULL; open them all first", i);
        if (worker_is_stopped(workers[i]))
            return fail_stopped();
        if (listening_check_room(workers[i], &failure) != QS_OK)
            return fail_as(&failure);
        for (unsigned earlier = 0; earlier < i; earlier++) {
            if (workers[earlier] == workers[i])
                return FAIL(QS_INVALID, "workers %u and %u are the same; list each once", earlier,
                            i);
        }
    }
    return QS_OK;
}

/* If it fails, the members have left, which frees the sharing. */
static qs_status start_sharing(struct sharing *sharing, qs_worker *const *workers, unsigned count,
                               const char *address, const char *host, char *list)
{
    int error = 0;

    do
        error = join(sharing, workers[sharing->count]);
    while (!error && sharing->count < count);
    qs_status status =
        error ? fail_errno(-error, "share an address")
              : qs_listen_near(hidden_worker_for(sharing->members), address, host, list);
    for (unsigned left = status == QS_OK ? 0 : sharing->count; left > 0; left--)
        leave(&sharing->members[left - 1].listener);
    return status;
}

qs_status qs_listen_shared(qs_worker *const *workers, unsigned count, const char *address,
                           const char *host, char *bound)
{
    char list[QS_ADDRESS_BYTES];
    qs_worker *hidden = NULL;
    qs_status status = check_workers(workers, count);

    if (status == QS_OK && count == 1)
        return qs_listen_near(workers[0], address, host, bound);
    if (status == QS_OK)
        status = open_hidden_worker(workers, count, &hidden);
    if (status != QS_OK)
        return status;
    struct sharing *sharing = calloc(1, sizeof(*sharing) + count * sizeof(sharing->members[0]));
    if (!sharing) {
        qs_worker_close(hidden);
        return fail_with(QS_NO_RESOURCES);
    }
    *sharing = (struct sharing){{enqueue}, PTHREAD_MUTEX_INITIALIZER, hidden};
    transports_set_dispatcher(hidden, &sharing->dispatcher);
    status = start_sharing(sharing, workers, count, address, host, list);
    if (status != QS_OK)
        return status;
    for (unsigned i = 0; i < count; i++)
        listening_add(workers[i], &sharing->members[i].listener);
    listening_offer_name(workers[0], list);
    worker_disarm(hidden); /* Its first poll arms it. */
    if (bound)
        memcpy(bound, list, strlen(list) + 1);
    return QS_OK;
}
