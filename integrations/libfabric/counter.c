/*
 * Counters. Threads that wait for different thresholds must all wake, so fi_cntr_wait() sleeps on a
 * condition variable. The descriptor is only for programs that sleep on it themselves.
 */
#include "objects.h"
#include "wait.h"

struct counter {
    struct fid_cntr handle;
    struct domain *domain;
    uint64_t successes;
    uint64_t errors;
    uint64_t changes;
    uint64_t changes_at_try_wait;
    pthread_cond_t changed;
    struct wait_object wait;
    unsigned sleepers;
    unsigned users;
};

static void note_change(struct counter *counter)
{
    counter->changes++;
    wait_wake(&counter->wait);
    if (counter->sleepers > 0)
        pthread_cond_broadcast(&counter->changed);
}

OUT_OF_LINE void counter_count(struct counter *counter, bool is_success)
{
    counter->successes += is_success;
    counter->errors += !is_success;
    note_change(counter);
}

uint64_t counter_changes(const struct counter *counter)
{
    return counter->changes;
}

int counter_attach(struct counter **place, struct fid *handle, const struct domain *domain)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    if (*place || counter->domain != domain)
        return -FI_EINVAL;
    counter->users++;
    *place = counter;
    return 0;
}

void counter_detach(struct counter **place)
{
    if (*place)
        (*place)->users--;
    *place = NULL;
}

static uint64_t read_value(struct counter *counter, const uint64_t *value)
{
    domain_lock(counter->domain);
    progress_make(counter->domain);
    uint64_t result = *value;
    domain_unlock(counter->domain);
    return result;
}

static int change_value(struct counter *counter, uint64_t *value, bool adds, uint64_t amount)
{
    domain_lock(counter->domain);
    *value = (adds ? *value : 0) + amount;
    note_change(counter);
    domain_unlock(counter->domain);
    return 0;
}

static uint64_t read_successes(struct fid_cntr *handle)
{
    return read_value(OBJECT_OF(counter, handle), &OBJECT_OF(counter, handle)->successes);
}

static uint64_t read_errors(struct fid_cntr *handle)
{
    return read_value(OBJECT_OF(counter, handle), &OBJECT_OF(counter, handle)->errors);
}

static int add_successes(struct fid_cntr *handle, uint64_t amount)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    return change_value(counter, &counter->successes, true, amount);
}

static int set_successes(struct fid_cntr *handle, uint64_t amount)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    return change_value(counter, &counter->successes, false, amount);
}

static int add_errors(struct fid_cntr *handle, uint64_t amount)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    return change_value(counter, &counter->errors, true, amount);
}

static int set_errors(struct fid_cntr *handle, uint64_t amount)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    return change_value(counter, &counter->errors, false, amount);
}

/* The hand-over takes effect at an unlock, during which the counter may change. */
static void sleep_until_changed(struct counter *counter, uint64_t deadline_ns)
{
    const struct timespec deadline = timespec_of(deadline_ns);
    uint64_t changes = counter->changes;

    progress_hand_over(counter->domain);
    domain_unlock(counter->domain);
    domain_lock_mutex(counter->domain);
    counter->sleepers++;
    if (counter->changes == changes)
        lock_await(&counter->domain->lock, &counter->changed, &deadline);
    counter->sleepers--;
}

static int await_threshold(struct fid_cntr *handle, uint64_t threshold, int timeout_ms)
{
    struct counter *counter = OBJECT_OF(counter, handle);
    uint64_t deadline_ns = deadline_after(timeout_ms);
    uint64_t spin_until_ns = qs_now_ns() + WAIT_SPIN_NS;

    domain_lock(counter->domain);
    uint64_t errors = counter->errors;
    for (;;) {
        if (counter->successes < threshold)
            progress_make(counter->domain);
        if (counter->successes >= threshold || counter->errors != errors ||
            qs_has_passed(deadline_ns))
            break;
        if (qs_has_passed(spin_until_ns)) {
            sleep_until_changed(counter, deadline_ns);
        } else {
            domain_unlock(counter->domain);
            domain_lock(counter->domain);
        }
    }
    int error = counter->errors != errors ? -FI_EAVAIL : -FI_ETIMEDOUT;
    error = counter->successes >= threshold ? 0 : error;
    domain_unlock(counter->domain);
    return error;
}

int counter_try_wait(struct fid *handle)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    if (counter->wait.fd == NO_WAIT_FD)
        return -FI_EINVAL;
    domain_lock(counter->domain);
    bool may_sleep = counter->changes == counter->changes_at_try_wait;
    counter->changes_at_try_wait = counter->changes;
    if (may_sleep) {
        wait_prepare(&counter->wait);
        progress_hand_over(counter->domain);
    }
    domain_unlock(counter->domain);
    return may_sleep ? 0 : -FI_EAGAIN;
}

static int control(struct fid *handle, int command, void *argument)
{
    return wait_control(OBJECT_OF(counter, handle)->wait.fd, command, argument);
}

static int close_counter(struct fid *handle)
{
    struct counter *counter = OBJECT_OF(counter, handle);

    domain_lock(counter->domain);
    bool is_used = counter->users > 0;
    counter->domain->users -= !is_used;
    domain_unlock(counter->domain);
    if (is_used)
        return -FI_EBUSY;
    wait_close(counter->wait.fd);
    pthread_cond_destroy(&counter->changed);
    free(counter);
    return 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_counter), .bind = UNSUPPORTED,
                                     .control = control};

static struct fi_ops_cntr counter_calls = {
    .size = sizeof(counter_calls),
    .read = read_successes,
    .readerr = read_errors,
    .add = add_successes,
    .set = set_successes,
    .wait = await_threshold,
    .adderr = add_errors,
    .seterr = set_errors,
};

int counter_open(struct fid_domain *handle, struct fi_cntr_attr *attributes,
                 struct fid_cntr **result, void *context)
{
    if (attributes && (attributes->events != FI_CNTR_EVENTS_COMP || attributes->flags))
        return -FI_EINVAL;
    struct counter *counter = malloc(sizeof(*counter));
    if (!counter)
        return -FI_ENOMEM;
    *counter = (struct counter){
        .handle = {{FI_CLASS_CNTR, context, &object_calls}, &counter_calls},
        .domain = OBJECT_OF(domain, handle),
        .changed = PTHREAD_COND_INITIALIZER,
        .wait.is_awaited = true,
    };
    int error = wait_open(attributes ? attributes->wait_obj : FI_WAIT_NONE, &counter->wait.fd);
    if (error) {
        free(counter);
        return error;
    }
    domain_lock(counter->domain);
    counter->domain->users++;
    domain_unlock(counter->domain);
    *result = &counter->handle;
    return 0;
}
