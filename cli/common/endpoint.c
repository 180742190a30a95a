#include "common/endpoint.h"

#include "common/descriptors.h"
#include "common/log.h"
#include "common/signals.h"

#include <string.h>
#include <sys/param.h>
#include <systemd/sd-daemon.h>

/** Commands confirm whatever matters before they close, so a frozen peer need not hold them up. */
#define LINGER_NS (100 * QS_MS)

static void take_log_line(void *user, qs_log_level level, const char *line)
{
    (void)user;
    if (level != QS_LOG_WARNING || !descriptors_explain(line)) {
        log_line(level, "%s", line);
    }
}

qs_worker_options endpoint_options(const struct arguments *arguments, qs_worker_options options)
{
    options.flags |= arguments->no_auth ? QS_NO_AUTH : 0;
    options.key_file = arguments->key_file;
    options.timeout_ns = arguments->timeout_ns;
    options.peer_timeout_ns = arguments->timeout_ns;
    options.linger_ns = LINGER_NS;
    options.encryption =
        arguments->encryption == NOT_GIVEN ? 0 : QS_ENCRYPTION_ON + (uint32_t)arguments->encryption;
    options.log = take_log_line;
    return options;
}

qs_worker *endpoint_open(const struct arguments *arguments, qs_worker_options options)
{
    qs_worker *worker = NULL;

    signals_catch();
    options = endpoint_options(arguments, options);
    if (qs_worker_open(&options, &worker) != QS_OK) {
        fail_refused();
        return NULL;
    }
    signals_wake(worker);
    return worker;
}

bool endpoint_close(qs_worker *worker)
{
    signals_wake(NULL);
    qs_status status = qs_worker_close(worker);

    return status == QS_OK || status == QS_UNCONFIRMED || fail_refused();
}

bool endpoint_bind(qs_worker *worker, const char *address, char bound[QS_ADDRESS_BYTES])
{
    return endpoint_is_bound(qs_listen(worker, address, bound), address);
}

bool endpoint_is_bound(qs_status status, const char *address)
{
    if (status == QS_REFUSED) {
        return fail("%s can be reached from other machines, and there is no key; make one with "
                    "'quiesce keygen' and give --key-file, or give --no-auth",
                    address);
    }
    return is_accepted(status);
}

void endpoint_announce(const char *bound)
{
    say("listening on %s", bound);
}

void endpoint_start_serving(void)
{
    log_start();
    sd_notify(0, "READY=1");
}

void endpoint_reload_key(qs_worker *worker)
{
    if (qs_worker_reload_key(worker) != QS_OK) {
        log_line(QS_LOG_WARNING, "the keys stay as they were: %s", qs_last_error());
    }
}

bool endpoint_listen(qs_worker *worker, const char *address)
{
    char bound[QS_ADDRESS_BYTES];

    if (!endpoint_bind(worker, address, bound)) {
        return false;
    }
    endpoint_announce(bound);
    endpoint_start_serving();
    return true;
}

bool endpoint_interrupted(void)
{
    int number = signals_take();

    if (number) {
        fail("stopped by a signal (%s)", strsignal(number));
    }
    return number != 0;
}

bool endpoint_goes_on(qs_worker *worker)
{
    if (signals_take_reload()) {
        endpoint_reload_key(worker);
    }
    return !signals_have_come();
}

bool endpoint_was_signalled(void)
{
    return signals_have_come();
}

qs_event endpoint_await(qs_worker *worker, qs_op op)
{
    qs_event event;

    do {
        if (endpoint_interrupted()) {
            qs_cancel(worker, op);
        }
    } while (qs_wait(worker, &event, 1, QS_FOREVER) != 1 || event.op.id != op.id);
    return event;
}

void endpoint_hang_up(qs_worker *worker, qs_peer peer)
{
    qs_op op;

    if (qs_close(worker, peer, &QS_OP_OPTIONS(.timeout_ns = FAREWELL_NS), &op) == QS_OK) {
        endpoint_await(worker, op);
    }
}

qs_peer_info endpoint_describe(const qs_worker *worker, qs_peer peer)
{
    qs_peer_info info = QS_INIT(qs_peer_info);

    qs_peer_query(worker, peer, &info);
    return info;
}

void endpoint_drop_stray(qs_worker *worker, const qs_event *event)
{
    if (event->kind == QS_EVENT_PEER_DOWN && !endpoint_describe(worker, event->peer).user) {
        qs_close(worker, event->peer, &QS_OP_OPTIONS(.flags = QS_FORCE), NULL);
    }
}

void say_choice(const qs_peer_info *route)
{
    if (route->choice[0]) {
        say("chose %s: %s", qs_transport_name(route->transport), route->choice);
    }
}

uint64_t heartbeat_interval_ns(uint64_t own_timeout_ns, uint64_t peer_timeout_ns)
{
    uint64_t interval_ns = MIN(own_timeout_ns, peer_timeout_ns) / 8;

    return MAX(QS_MS, MIN(interval_ns, 250 * QS_MS));
}

bool fail_silent(const qs_worker *worker, qs_peer peer, const char *role, uint64_t timeout_ns)
{
    qs_peer_info info = endpoint_describe(worker, peer);

    return fail("timed out: the %s has not answered for %s and is %s; check it and the network, "
                "or raise --timeout",
                role, format_time(timeout_ns).text,
                info.lanes ? "frozen or overloaded" : "dead or cut off");
}

bool fail_lost(const qs_worker *worker, qs_peer peer, const qs_event *event, const char *role,
               uint64_t timeout_ns)
{
    /* On shared memory a peer's death is known at once, so no timeout has passed. */
    bool is_local = endpoint_describe(worker, peer).transport == QS_TRANSPORT_SHM;

    if (event->status == QS_TIMED_OUT || (event->status == QS_UNREACHABLE && !is_local)) {
        return fail_silent(worker, peer, role, timeout_ns);
    }
    return fail("lost the %s: %s", role, event->detail);
}
