#include "transfer/transfer.h"

#include "common/endpoint.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#define EVENT_BATCH 32
/** How long to try sending the verdict to a silent peer, which can read it if it wakes. */
#define SILENT_FAREWELL_NS (20 * QS_MS)

enum {
    TAG_CHUNK = 1,
    TAG_BEAT = 2,
    TAG_VERDICT = 3
};

/** The side data of a message. */
enum {
    CHUNK_IS_LAST = 1,
    BEAT_IS_BLOCKED = 1, /**< The receiver has data, and wrote none of it since its last beat. */
    VERDICT_STORED = 1
};

const struct service transfer_service = {
    .code = 0x66696C650001,
    .request_size = sizeof(struct transfer_terms),
    .answer_size = sizeof(struct transfer_terms),
    .mismatch = "it is 'quiesce recv'; use 'quiesce send' of the same version, or another address",
};

static bool is_sender(const struct transfer *transfer)
{
    return !transfer->acceptor;
}

static const char *peer_role(const struct transfer *transfer)
{
    return is_sender(transfer) ? "receiver" : "sender";
}

/* A pipe may idle for any time, so operations have no deadline: check_peer() bounds the waits. */

static bool post_receive(struct transfer *transfer, uint64_t tag, void *bytes, size_t size,
                         void *user)
{
    return qs_recv(transfer->worker, transfer->peer, tag, bytes, size,
                   &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .user = user), NULL) == QS_OK;
}

static bool post_send(struct transfer *transfer, uint64_t tag, const void *bytes, size_t size,
                      uint64_t data, void *user)
{
    const qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_WITH_DATA, .timeout_ns = QS_FOREVER, .user = user, .data = data);

    return qs_send(transfer->worker, transfer->peer, tag, bytes, size, &options, NULL) == QS_OK;
}

/**
 * A call is refused once the peer is down, and the events that say why, the peer's verdict among
 * them, are still queued. Any other refusal is a failure in itself.
 */
static bool check_posted(const struct transfer *transfer, bool posted)
{
    char reason[QS_TEXT_BYTES];

    if (posted) {
        return true;
    }
    (void)snprintf(reason, sizeof reason, "%s", qs_last_error());
    return endpoint_describe(transfer->worker, transfer->peer).state == QS_PEER_STATE_DOWN ||
           fail("%s", reason);
}

static bool expect_beat(struct transfer *transfer)
{
    return check_posted(transfer, post_receive(transfer, TAG_BEAT, NULL, 0, &transfer->heard_ns));
}

static bool expect_verdict(struct transfer *transfer)
{
    return check_posted(transfer, post_receive(transfer, TAG_VERDICT, transfer->peer_verdict,
                                               LINE_BYTES, transfer->peer_verdict));
}

static bool post_slots(struct transfer *transfer)
{
    for (struct slot *slot = NULL; (slot = pump_next(&transfer->pump));) {
        bool posted = is_sender(transfer)
                          ? post_send(transfer, TAG_CHUNK, slot->bytes, slot->size,
                                      slot->is_last ? CHUNK_IS_LAST : 0, slot)
                          : post_receive(transfer, TAG_CHUNK, slot->bytes, SLOT_BYTES, slot);
        if (!check_posted(transfer, posted)) {
            return false;
        }
        transfer->posted_last |= is_sender(transfer) && slot->is_last;
    }
    return true;
}

static bool output_is_blocked(struct transfer *transfer)
{
    struct pump *pump = &transfer->pump;
    uint64_t before = transfer->beat_bytes;

    transfer->beat_bytes = pump->moved_bytes;
    if (transfer->beat_bytes != before || pump->storing || !pump_has_backlog(pump)) {
        return false;
    }
    pump_interrupt(pump);
    return true;
}

static bool post_beat(struct transfer *transfer, uint64_t now_ns)
{
    if (now_ns < transfer->next_beat_ns) {
        return true;
    }
    transfer->next_beat_ns = now_ns + transfer->interval_ns;
    if (transfer->beat_pending) {
        return true;
    }
    uint64_t data = !is_sender(transfer) && output_is_blocked(transfer) ? BEAT_IS_BLOCKED : 0;
    transfer->beat_pending = true;
    return check_posted(transfer,
                        post_send(transfer, TAG_BEAT, NULL, 0, data, &transfer->beat_pending));
}

static bool take_verdict(struct transfer *transfer, const qs_event *event)
{
    transfer->peer_ended = true;
    transfer->stored = event->data == VERDICT_STORED && transfer->posted_last;
    if (!transfer->stored) {
        fail("the %s failed: %.*s", peer_role(transfer), (int)event->size, transfer->peer_verdict);
    }
    return false;
}

static bool take_chunk(struct transfer *transfer, const qs_event *event, uint64_t now_ns)
{
    struct slot *slot = event->user;

    if (event->kind == QS_EVENT_RECV) { /* A send can succeed while the peer is frozen. */
        transfer->heard_ns = now_ns;
        slot->size = event->size;
        slot->is_last = event->data == CHUNK_IS_LAST;
    }
    pump_give(&transfer->pump, slot);
    return true;
}

static bool take_latecomer(struct acceptor *acceptor, const qs_event *event)
{
    if (acceptor_has_client(acceptor, event)) {
        acceptor_refuse(acceptor, event->peer,
                        "it is busy with another transfer, and takes only one; "
                        "start another 'quiesce recv'");
    }
    return acceptor_post(acceptor);
}

static bool lose_peer(struct transfer *transfer, const qs_event *event)
{
    transfer->peer_silent = true;
    return fail_lost(transfer->worker, transfer->peer, event, peer_role(transfer),
                     transfer->arguments->timeout_ns);
}

/** Returns whether the transfer goes on. */
static bool take_event(struct transfer *transfer, const qs_event *event, uint64_t now_ns)
{
    if (!event->user) {
        return true; /* The greeting, or another client coming or going. */
    }
    if (event->user == transfer->acceptor) {
        return take_latecomer(transfer->acceptor, event);
    }
    if (event->status != QS_OK) {
        return lose_peer(transfer, event);
    }
    if (event->user == transfer->peer_verdict) {
        return take_verdict(transfer, event);
    }
    if (event->user == &transfer->beat_pending) {
        transfer->beat_pending = false;
        return true;
    }
    if (event->user == &transfer->heard_ns) {
        transfer->heard_ns = now_ns;
        transfer->unblocked_ns = event->data == BEAT_IS_BLOCKED ? transfer->unblocked_ns : now_ns;
        return expect_beat(transfer);
    }
    return !event->op.id || take_chunk(transfer, event, now_ns);
}

static bool check_peer(struct transfer *transfer, uint64_t now_ns)
{
    uint64_t timeout_ns = transfer->arguments->timeout_ns;

    if (now_ns - transfer->heard_ns > timeout_ns) {
        transfer->peer_silent = true;
        return fail_silent(transfer->worker, transfer->peer, peer_role(transfer), timeout_ns);
    }
    if (is_sender(transfer) && transfer->heard_ns > transfer->unblocked_ns + timeout_ns) {
        return fail("timed out: the receiver's output has taken no data for %s; check what reads "
                    "it, or raise the sender's --timeout",
                    format_time(timeout_ns).text);
    }
    return true;
}

/** One turn of the loop. Returns whether the transfer goes on. */
static bool step(struct transfer *transfer)
{
    qs_event events[EVENT_BATCH];
    uint64_t now_ns = qs_now_ns();

    if (!post_slots(transfer) || !post_beat(transfer, now_ns)) {
        return false;
    }
    progress_update(&transfer->progress, transfer->pump.moved_bytes, now_ns);
    int count = qs_wait(transfer->worker, events, EVENT_BATCH, transfer->next_beat_ns - now_ns);
    uint64_t woke_ns = qs_now_ns();
    for (int index = 0; index < count; index++) {
        if (!take_event(transfer, &events[index], woke_ns)) {
            return false;
        }
    }
    enum pump_state state = transfer->pump.state;
    if (state == PUMP_FAILED || (state == PUMP_DONE && !is_sender(transfer))) {
        return false;
    }
    /* The time is from before the poll, so a pause of this process is not blamed on the peer. */
    return !endpoint_interrupted() && (now_ns < transfer->heard_ns || check_peer(transfer, now_ns));
}

/** Waits until the peer has the verdict, so that it learns the reason before it sees the close. */
static void send_verdict(struct transfer *transfer)
{
    const char *reason = transfer->stored ? "" : failure_text();
    qs_op_options options =
        QS_OP_OPTIONS(.flags = QS_CONFIRM | QS_WITH_DATA, .timeout_ns = FAREWELL_NS);
    qs_op op;

    if (transfer->stored) {
        options.data = VERDICT_STORED;
        options.timeout_ns = transfer->arguments->timeout_ns;
    }
    if (transfer->peer_silent) {
        options.timeout_ns = SILENT_FAREWELL_NS;
    }
    if (qs_send(transfer->worker, transfer->peer, TAG_VERDICT, reason, strlen(reason), &options,
                &op) == QS_OK) {
        endpoint_await(transfer->worker, op);
    }
}

bool transfer_open(struct transfer *transfer, const struct arguments *arguments, uint64_t size)
{
    transfer->arguments = arguments;
    transfer->own_terms = (struct transfer_terms){htole64(arguments->timeout_ns), htole64(size)};
    transfer->worker = endpoint_open(arguments, QS_WORKER_OPTIONS());
    return transfer->worker != NULL;
}

void transfer_run(struct transfer *transfer, const struct transfer_terms *peer_terms,
                  bool show_progress)
{
    const struct transfer_terms *sender = is_sender(transfer) ? &transfer->own_terms : peer_terms;

    transfer->route = endpoint_describe(transfer->worker, transfer->peer);
    transfer->interval_ns =
        heartbeat_interval_ns(transfer->arguments->timeout_ns, le64toh(peer_terms->timeout_ns));
    progress_start(&transfer->progress, le64toh(sender->size),
                   show_progress && !transfer->arguments->json);
    transfer->heard_ns = transfer->unblocked_ns = transfer->progress.started_ns;

    for (bool going = expect_verdict(transfer) && expect_beat(transfer); going;) {
        going = step(transfer);
    }
    progress_erase(&transfer->progress);
    transfer->elapsed_ns = qs_now_ns() - transfer->progress.started_ns;

    /* Only once the file's thread has stopped is it certain whether the rename happened. */
    pump_stop(&transfer->pump);
    if (!is_sender(transfer)) {
        transfer->stored = transfer->pump.state == PUMP_DONE;
    }
    if (transfer->peer_ended) {
        qs_poll(transfer->worker, NULL, 0); /* Confirms the verdict. */
    } else {
        send_verdict(transfer);
    }
    if (transfer->stored && !transfer->peer_silent) {
        endpoint_hang_up(transfer->worker, transfer->peer);
    }
}

static bool report(const struct transfer *transfer)
{
    const char *transport = qs_transport_name(transfer->route.transport);
    const char *choice = transfer->route.choice;
    const XXH128_canonical_t *sum = &transfer->pump.checksum;
    uint64_t bytes = transfer->pump.moved_bytes;
    double bytes_per_second = per_second((double)bytes, transfer->elapsed_ns);
    char checksum[2 * sizeof sum->digest + 1];

    format_hex(checksum, sum->digest, sizeof sum->digest);
    if (!transfer->arguments->json) {
        say("%s %s over %s in %s (%s/s), xxh128 %s", is_sender(transfer) ? "sent" : "received",
            format_size(bytes).text, transport, format_time(transfer->elapsed_ns).text,
            format_size((uint64_t)bytes_per_second).text, checksum);
        say_choice(&transfer->route);
        return true;
    }
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "transport", transport);
    cJSON_AddStringToObject(object, "choice", choice);
    cJSON_AddStringToObject(object, "privacy", qs_privacy_name(transfer->route.privacy));
    cJSON_AddNumberToObject(object, "bytes", (double)bytes);
    cJSON_AddNumberToObject(object, "seconds", (double)transfer->elapsed_ns / (double)QS_SECOND);
    cJSON_AddNumberToObject(object, "mib_per_s", bytes_per_second / (double)MIB);
    cJSON_AddStringToObject(object, "xxh128", checksum);
    return print_json(object);
}

bool transfer_close(struct transfer *transfer)
{
    pump_stop(&transfer->pump);
    endpoint_close(transfer->worker); /* Stored data stays stored, even if a driver is stuck. */
    return transfer->stored && report(transfer);
}
