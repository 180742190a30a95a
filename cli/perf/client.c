#include "perf/client.h"

#include "common/endpoint.h"
#include "common/output.h"

#include <endian.h>
#include <string.h>

/*
 * Timed operations pass no options: they have the worker's deadline, which is --timeout, and no
 * `user`. The others have the address of a field of the client.
 */

static bool posted(qs_status status)
{
    return status == QS_OK || fail_refused();
}

/** The server sees nothing of one-sided access. A timer paces heartbeats with no clock read. */
static bool set_beat_timer(struct client *client)
{
    const qs_op_options options = QS_OP_OPTIONS(.timeout_ns = client->interval_ns, .user = client);

    return posted(qs_timer(client->worker, &options, NULL));
}

static bool take_rare_event(struct client *client, const qs_event *event)
{
    if (event->kind == QS_EVENT_TIMER && event->status == QS_OK) {
        return !endpoint_interrupted() &&
               posted(send_word(client->worker, client->server, TAG_BEAT, 0, client)) &&
               set_beat_timer(client);
    }
    if (event->status != QS_OK) {
        return fail_lost(client->worker, client->server, event, "server", client->timeout_ns);
    }
    if (event->user == &client->reply) {
        client->reply = event->data == REPLY_GOOD ? REPLY_GOOD : REPLY_CORRUPT;
    }
    return true;
}

static bool take_events(struct client *client)
{
    qs_event events[EVENT_BATCH];
    int count =
        gather_events(client->worker, events, client->plan.wait == WAIT_SPIN, &client->idle_polls);

    for (const qs_event *event = events; event < events + count; event++) {
        if (event->status != QS_OK || event->user || !event->op.id) {
            if (!take_rare_event(client, event)) {
                return false;
            }
        } else if (event->kind == QS_EVENT_RECV) {
            client->received++;
        } else {
            client->completed++;
            client->completed_bytes += event->size + event->attachment_size;
            client->fetched_sum += event->data;
        }
    }
    return true;
}

static bool fail_corrupt(const char *side)
{
    return fail("the data that reached the %s is wrong; check both machines' memory and the "
                "network, and report this if they are sound",
                side);
}

static bool await_reply(struct client *client)
{
    client->reply = 0;
    if (!posted(qs_recv(client->worker, client->server, TAG_REPLY, NULL, 0,
                        &QS_OP_OPTIONS(.user = &client->reply), NULL))) {
        return false;
    }
    while (!client->reply) {
        if (!take_events(client)) {
            return false;
        }
    }
    return client->reply == REPLY_GOOD || fail_corrupt("server");
}

static bool order(struct client *client, enum perf_tag tag, uint64_t data)
{
    return posted(send_word(client->worker, client->server, tag, data, client)) &&
           await_reply(client);
}

/** The clock is read and the receive posted after the send, while the message is on its way. */
static bool time_round_trips(struct client *client, uint64_t count)
{
    const struct buffers *buffers = &client->buffers;
    uint64_t last_ns = qs_now_ns();
    size_t offset = 0;

    for (uint64_t trip = 1; trip <= count; trip++) {
        if (!posted(qs_send(client->worker, client->server, TAG_PAYLOAD, buffers->source + offset,
                            buffers->size, NULL, NULL)) ||
            !posted(qs_recv(client->worker, client->server, TAG_PAYLOAD,
                            buffers->destination + offset, buffers->size, NULL, NULL))) {
            return false;
        }
        if (trip > 1) {
            uint64_t now_ns = qs_now_ns();
            histogram_add(&client->times_ns, now_ns - last_ns, 1);
            last_ns = now_ns;
        }
        offset = next_offset(offset, buffers->size, buffers->span);
        while (client->received < trip || client->completed < trip) {
            if (!take_events(client)) {
                return false;
            }
        }
    }
    histogram_add(&client->times_ns, qs_now_ns() - last_ns, 1);
    return true;
}

static qs_status post_one(struct client *client, size_t offset)
{
    const struct buffers *buffers = &client->buffers;

    switch (client->plan.test) {
    case TEST_READ:
        return qs_read(client->worker, client->server, &client->remote, offset,
                       buffers->destination + offset, buffers->size, NULL, NULL);
    case TEST_WRITE:
        return qs_write(client->worker, client->server, &client->remote, offset,
                        buffers->source + offset, buffers->size, NULL, NULL);
    default:
        return qs_send(client->worker, client->server, TAG_PAYLOAD, buffers->source + offset,
                       buffers->size, NULL, NULL);
    }
}

/** Keeps a window of operations in flight, and reads the clock once for each window's worth. */
static bool time_window(struct client *client, uint64_t count)
{
    const uint64_t window = client->plan.window;
    uint64_t last_ns = qs_now_ns();
    uint64_t started = 0;
    uint64_t timed = 0;
    size_t offset = 0;

    while (timed < count) {
        for (; started < count && started - client->completed < window; started++) {
            if (!posted(post_one(client, offset))) {
                return false;
            }
            offset = next_offset(offset, client->buffers.size, client->buffers.span);
        }
        if (!take_events(client)) {
            return false;
        }
        uint64_t batch = client->completed - timed;
        if (batch >= window || (batch > 0 && client->completed == count)) {
            uint64_t now_ns = qs_now_ns();
            histogram_add(&client->times_ns, (now_ns - last_ns) / batch, batch);
            last_ns = now_ns;
            timed = client->completed;
        }
    }
    /* A send can complete before it arrives, so a stream lasts until the server has it all. */
    return client->plan.test != TEST_STREAM || await_reply(client);
}

static qs_status post_call(struct client *client, size_t offset)
{
    const struct buffers *buffers = &client->buffers;
    const qs_range out = {buffers->source + offset, buffers->size};
    const qs_range back = {buffers->destination + offset, buffers->size};

    if (buffers->size <= MAX_ECHO_BODY_BYTES) {
        return qs_call(client->worker, client->server,
                       &QS_CALL(.method = ECHO_METHOD, .body = out.address, .body_size = out.size,
                                .response = back.address, .response_capacity = back.size),
                       NULL, NULL);
    }
    return qs_call(client->worker, client->server,
                   &QS_CALL(.method = ECHO_METHOD, .attachment = &out, .attachment_count = 1,
                            .reply_attachment = &back, .reply_attachment_count = 1),
                   NULL, NULL);
}

static qs_status post_asking(struct client *client, size_t offset)
{
    return client->plan.test == TEST_RPC ? post_call(client, offset)
                                         : qs_fetch_add(client->worker, client->server,
                                                        &client->remote, offset, 1, NULL, NULL);
}

/** Each word gives 0, 1, 2 and so on. The sum wraps, as the client's does. */
static uint64_t sum_of_old_values(const struct buffers *buffers, uint64_t count)
{
    uint64_t words = buffers->span / sizeof(uint64_t);
    uint64_t laps = count / words;
    uint64_t each = laps % 2 == 0 ? laps / 2 * (laps - 1) : (laps - 1) / 2 * laps;

    return words * each + count % words * laps;
}

static bool answers_are_right(const struct client *client, uint64_t count)
{
    return client->plan.test == TEST_RPC
               ? client->completed_bytes == count * client->buffers.size
               : client->fetched_sum == sum_of_old_values(&client->buffers, count);
}

/**
 * Times calls or atomics, with a window of them in flight. Each completion is charged to the next
 * slot of the window in turn, and lasts from that slot's previous one. The clock is read after the
 * next calls have been posted.
 */
static bool time_answers(struct client *client, uint64_t count)
{
    const uint64_t window = client->plan.window;
    uint64_t began_ns[MAX_WINDOW];
    uint64_t now_ns = qs_now_ns();
    uint64_t started = 0;
    size_t offset = 0;
    size_t place = 0;

    for (size_t index = 0; index < MAX_WINDOW; index++) {
        began_ns[index] = now_ns;
    }
    for (uint64_t timed = 0; timed < count;) {
        for (; started < count && started - client->completed < window; started++) {
            if (!posted(post_asking(client, offset))) {
                return false;
            }
            offset = next_offset(offset, client->buffers.size, client->buffers.span);
        }
        for (now_ns = qs_now_ns(); timed < client->completed; timed++) {
            histogram_add(&client->times_ns, now_ns - began_ns[place], 1);
            client->total_ns += now_ns - began_ns[place];
            began_ns[place] = now_ns;
            place = next_offset(place, 1, window);
        }
        while (timed == client->completed && timed < count) {
            if (!take_events(client)) {
                return false;
            }
        }
    }
    return answers_are_right(client, count) || fail_corrupt("client");
}

static bool time_round(struct client *client, uint64_t count)
{
    switch (client->plan.test) {
    case TEST_LATENCY:
        return time_round_trips(client, count);
    case TEST_RPC:
    case TEST_FETCH_ADD:
        return time_answers(client, count);
    default:
        return time_window(client, count);
    }
}

bool client_connect(struct client *client, const char *address)
{
    const char *failure =
        buffers_open(&client->buffers, client->worker, &client->plan, SIDE_CLIENT);
    struct perf_answer answer;

    if (failure) {
        return fail("%s", failure);
    }
    client->request = plan_convert(&client->plan);
    if (!greet(client->worker, address, &perf_service, &client->request, &answer,
               &client->server)) {
        return false;
    }
    if (plan_is_one_sided(&client->plan) &&
        !posted(qs_grant_import(answer.grant, sizeof answer.grant, &client->remote))) {
        return false;
    }
    client->interval_ns = heartbeat_interval_ns(client->timeout_ns, le64toh(answer.timeout_ns));
    return set_beat_timer(client);
}

bool client_run_round(struct client *client, uint64_t count)
{
    buffers_wipe(&client->buffers);
    memset(&client->times_ns, 0, sizeof client->times_ns);
    if (!order(client, TAG_START, count)) {
        return false;
    }
    client->completed = client->completed_bytes = client->received = client->total_ns = 0;
    client->fetched_sum = 0;

    uint64_t started_ns = qs_now_ns();
    bool finished = time_round(client, count);
    client->elapsed_ns = qs_now_ns() - started_ns;
    if (!plan_times_answers(&client->plan) || client->plan.window == 1) {
        client->total_ns = client->elapsed_ns;
    }

    return finished && order(client, TAG_CHECK, 0) &&
           (buffers_check(&client->buffers, count) || fail_corrupt("client"));
}
