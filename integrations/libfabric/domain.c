/*
 * A domain, and who polls its endpoints. The program does, whenever it reads an empty queue. When
 * it has not for TAKEOVER_NS, or goes to sleep, the thread of the domain's runner polls instead.
 *
 * The endpoints' workers are not runners themselves. They share queues, so they need one lock, and
 * a runner's thread would compete for its worker with a program that spins.
 */
#include "objects.h"

#define TAKEOVER_NS (4 * QS_MS)

/* A thread that must wait does so inside the runner, whose thread then gets no turn before it. */
OUT_OF_LINE void domain_lock_mutex(struct domain *domain)
{
    if (lock_try_mutex(&domain->lock))
        return;
    qs_runner_enter(domain->runner, &domain->background);
    lock_take_mutex(&domain->lock);
    qs_runner_leave(domain->runner);
}

void domain_lock(struct domain *domain)
{
    if (!lock_take_by_bias(&domain->lock))
        domain_lock_mutex(domain);
}

static OUT_OF_LINE void end_pause(struct domain *domain)
{
    if (qs_runner_enter(domain->runner, &domain->background) == QS_OK) {
        qs_cancel(domain->background, domain->pause);
        qs_runner_leave(domain->runner);
    }
}

/* The runner comes before the lock in the order of locking, so its pause is ended only here. */
void domain_unlock(struct domain *domain)
{
    bool must_end_pause = domain->must_end_pause;

    domain->must_end_pause = false;
    lock_release(&domain->lock);
    if (must_end_pause)
        end_pause(domain);
}

static void poll_endpoints(struct domain *domain)
{
    for (struct endpoint *one = LIST_FIRST(&domain->endpoints); one; one = LIST_NEXT(one, link))
        endpoint_poll(one);
}

void progress_rearm(struct domain *domain)
{
    domain->must_end_pause |= domain->is_armed;
    domain->is_armed = false;
}

void progress_make(struct domain *domain)
{
    atomic_store_explicit(&domain->was_polled, true, memory_order_relaxed);
    progress_rearm(domain);
    poll_endpoints(domain);
}

OUT_OF_LINE void progress_make_aside(struct domain *domain)
{
    progress_make(domain);
}

void progress_make_later(struct domain *domain)
{
    domain_unlock(domain);
    nanosleep(&(struct timespec){.tv_nsec = 100 * QS_US}, NULL);
    domain_lock(domain);
    progress_make(domain);
}

void progress_hand_over(struct domain *domain)
{
    domain->was_polled = false;
    domain->must_end_pause |= !domain->is_armed;
}

/* Polls and arms every endpoint, and returns how long the runner's thread may then sleep. */
static uint64_t poll_in_background(struct domain *domain)
{
    uint64_t pause_ns = QS_FOREVER;

    poll_endpoints(domain);
    for (struct endpoint *one = LIST_FIRST(&domain->endpoints); one; one = LIST_NEXT(one, link)) {
        if (qs_arm(one->worker) != QS_OK)
            return 1; /* The shortest pause, in which other threads get their turn. */
        if (one->is_closing || one->lacks_contacts || one->lacks_notice_receive)
            pause_ns = TAKEOVER_NS;
    }
    domain->is_armed = true;
    return pause_ns;
}

static void watch_ended(qs_worker *background, const qs_event *event)
{
    struct endpoint *endpoint = event->user;

    qs_cancel(background, endpoint->domain->pause);
    endpoint->is_watched = false; /* From here on another thread may free it. */
}

/* Ends the pause when the endpoint's worker has work, or at once if it cannot be watched. */
static void watch(qs_worker *background, qs_op pause, struct endpoint *endpoint)
{
    const qs_op_options options =
        QS_OP_OPTIONS(.task = pause, .callback = watch_ended, .user = endpoint);

    endpoint->is_watched =
        qs_watch(background, qs_worker_fd(endpoint->worker), &options, NULL) == QS_OK;
    if (!endpoint->is_watched)
        qs_cancel(background, pause);
}

/* Runs when a pause ends, and starts the next, which reuses its slot and so cannot be refused. */
static void take_turn(qs_worker *background, const qs_event *event)
{
    struct domain *domain = event->user;
    qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = TAKEOVER_NS, .callback = take_turn, .user = domain);

    /* The program's poll has disarmed the domain, and it is not disturbed. */
    if (atomic_exchange(&domain->was_polled, false)) {
        qs_task(background, QS_ANY_PEER, NULL, NULL, &options, &domain->pause);
        return;
    }
    lock_take_mutex(&domain->lock);
    domain->is_armed = false;
    options.timeout_ns = poll_in_background(domain);
    domain->was_polled = false;
    qs_task(background, QS_ANY_PEER, NULL, NULL, &options, &domain->pause);
    for (struct endpoint *one = LIST_FIRST(&domain->endpoints); one; one = LIST_NEXT(one, link)) {
        if (domain->is_armed && !one->is_closing)
            watch(background, domain->pause, one);
    }
    lock_release_in_background(&domain->lock);
}

static int open_runner(struct domain *domain)
{
    const qs_worker_options worker =
        QS_WORKER_OPTIONS(.spin_ns = 1, .key_file = "", .encryption = QS_ENCRYPTION_ON);
    const qs_op_options first =
        QS_OP_OPTIONS(.timeout_ns = 1, .callback = take_turn, .user = domain);
    qs_status status = qs_runner_open(&QS_RUNNER_OPTIONS(.worker = &worker), &domain->runner);

    if (status != QS_OK)
        return report_refusal(status);
    qs_runner_enter(domain->runner, &domain->background);
    status = qs_timer(domain->background, &first, &domain->pause);
    qs_runner_leave(domain->runner);
    return status == QS_OK ? 0 : report_refusal(status);
}

static int close_domain(struct fid *handle)
{
    struct domain *domain = OBJECT_OF(domain, handle);

    domain_lock(domain);
    bool is_used = domain->users > 0 || domain->endpoint_count > 0 || domain->region_count > 0;
    domain_unlock(domain);
    if (is_used)
        return -FI_EBUSY;
    qs_runner_free(domain->runner);
    for (struct request *spare = TAILQ_FIRST(&domain->spare_requests), *next = NULL; spare;
         spare = next) {
        next = TAILQ_NEXT(spare, link);
        free(spare);
    }
    atomic_fetch_sub(&domain->fabric->users, 1);
    pthread_mutex_destroy(&domain->lock.mutex);
    free(domain);
    return 0;
}

/* Nothing in a domain has events to report, and registration is never asynchronous. */
static int bind_domain(struct fid *handle, struct fid *other, uint64_t flags)
{
    if (other->fclass != FI_CLASS_EQ)
        return -FI_EINVAL;
    return flags ? -FI_ENOSYS : 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_domain), .bind = bind_domain,
                                     .control = UNSUPPORTED};

static struct fi_ops_domain domain_calls = {
    .size = sizeof(domain_calls),
    .av_open = vector_open,
    .cq_open = queue_open,
    .endpoint = endpoint_open,
    .scalable_ep = UNSUPPORTED,
    .cntr_open = counter_open,
    .poll_open = poll_set_open,
    .stx_ctx = UNSUPPORTED,
    .srx_ctx = UNSUPPORTED,
    .query_atomic = atomic_query,
    .query_collective = UNSUPPORTED,
    .endpoint2 = UNSUPPORTED,
};

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                void *context)
{
    struct domain *domain = malloc(sizeof(*domain));

    if (!domain)
        return -FI_ENOMEM;
    *domain = (struct domain){
        .handle = {{FI_CLASS_DOMAIN, context, &object_calls}, &domain_calls, &region_calls},
        .lock = LOCK_INITIALIZER,
        .fabric = OBJECT_OF(fabric, fabric),
        .takes_gpu_memory = info->caps & FI_HMEM,
        .pins_regions =
            info->domain_attr && info->domain_attr->mr_mode & (FI_MR_BASIC | FI_MR_ALLOCATED),
        .has_basic_regions = info->domain_attr && info->domain_attr->mr_mode == FI_MR_BASIC,
    };
    TAILQ_INIT(&domain->spare_requests);
    int error =
        parameters_read(&domain->parameters, info->addr_format) ? open_runner(domain) : -FI_EINVAL;
    if (error) {
        qs_runner_free(domain->runner);
        free(domain);
        return error;
    }
    atomic_fetch_add(&domain->fabric->users, 1);
    *result = &domain->handle;
    return 0;
}
