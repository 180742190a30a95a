/* Opening and closing a backend, and the lock and the wait that its parts share. */
#include "private.h"

#include <stdlib.h>
#include <string.h>

/* Every registration and running transfer is an operation, so leave far more room than is usual. */
#define MAX_OPERATIONS (1 << 20)

/* Only a closing runner refuses entry, and NIXL makes no call to a backend that it is closing. */
void backend_enter(struct backend *backend)
{
    qs_runner_enter(backend->runner, &backend->worker);
}

void backend_leave(struct backend *backend)
{
    qs_runner_leave(backend->runner);
}

/* qs_runner_await() allows one waiter, but a release and a deregistration can share a transfer. */
void backend_await_ending(struct backend *backend)
{
    uint64_t seen = backend->endings;

    backend_leave(backend);
    pthread_mutex_lock(&backend->endings_lock);
    while (backend->endings == seen)
        pthread_cond_wait(&backend->endings_changed, &backend->endings_lock);
    pthread_mutex_unlock(&backend->endings_lock);
    backend_enter(backend);
}

void backend_announce_ending(struct backend *backend)
{
    pthread_mutex_lock(&backend->endings_lock);
    backend->endings++;
    pthread_cond_broadcast(&backend->endings_changed);
    pthread_mutex_unlock(&backend->endings_lock);
}

static void log_warning(void *user, qs_log_level level, const char *line)
{
    (void)user;
    if (level == QS_LOG_WARNING)
        report_line("%s", line);
}

static void handle_event(qs_runner *runner, const qs_event *event, void *backend)
{
    qs_worker *worker;

    if (event->kind == QS_EVENT_STUCK)
        report_line("%s", event->detail ? event->detail : qs_status_text(QS_STUCK));
    if (event->kind == QS_EVENT_PEER_DOWN && qs_runner_enter(runner, &worker) == QS_OK) {
        remotes_note_down(backend, event);
        qs_runner_leave(runner);
    }
}

static qs_status serve(struct backend *backend, const char *address)
{
    char bound[QS_ADDRESS_BYTES];
    qs_status status = qs_listen(backend->worker, address, bound);

    if (status == QS_REFUSED)
        return REPORT(status, "%s lets other machines in; set key_file, or no_auth", address);
    if (status != QS_OK)
        return REPORT(status, "cannot listen on '%s': %s", address, qs_last_error());
    status = remotes_open(backend, bound);
    return status == QS_OK ? inbox_open(backend) : status;
}

static qs_status start(struct backend *backend, const char *const settings[SETTING_COUNT])
{
    qs_worker_options worker =
        QS_WORKER_OPTIONS(.max_operations = MAX_OPERATIONS, .log = log_warning);
    qs_status status = settings_apply(settings, &worker);

    if (status != QS_OK)
        return status;
    status = qs_runner_open(
        &QS_RUNNER_OPTIONS(.worker = &worker, .on_event = handle_event, .user = backend),
        &backend->runner);
    if (status != QS_OK)
        return REPORT(status, "cannot start: %s", qs_last_error());
    backend_enter(backend);
    status = serve(backend, settings[SETTING_ADDRESS]);
    backend_leave(backend);
    return status;
}

qs_status backend_open(struct bytes agent, const char *const settings[SETTING_COUNT],
                       struct backend **backend)
{
    if (agent.size > MAX_AGENT_NAME_BYTES)
        return REPORT(QS_INVALID, "the agent's name has %zu bytes; use at most %d", agent.size,
                      MAX_AGENT_NAME_BYTES);
    struct backend *opened = malloc(sizeof(*opened));
    if (!opened)
        return report_no_memory();
    *opened = (struct backend){.name_size = agent.size,
                               .endings_lock = PTHREAD_MUTEX_INITIALIZER,
                               .endings_changed = PTHREAD_COND_INITIALIZER};
    memcpy(opened->name, agent.start, agent.size);
    qs_status status = start(opened, settings);
    if (status == QS_OK)
        *backend = opened;
    else
        backend_close(opened);
    return status;
}

void backend_close(struct backend *backend)
{
    if (backend->runner && qs_runner_close(backend->runner) != QS_OK)
        report_line("on closing: %s", qs_last_error());
    qs_runner_free(backend->runner);
    inbox_free(backend);
    remotes_free(backend);
    regions_free(backend);
    pthread_cond_destroy(&backend->endings_changed);
    pthread_mutex_destroy(&backend->endings_lock);
    free(backend);
}

const char *backend_contact(const struct backend *backend)
{
    return backend->contact;
}
