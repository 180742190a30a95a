#include "perf/session.h"

#include "perf/echo.h"

#include <endian.h>
#include <stdlib.h>
#include <sys/param.h>

#define SMALL_MESSAGE_BYTES (8 * KIB)

/** The client's heartbeats are orders too, so this deadline finds one that is frozen. */
static bool expect_order(struct session *session)
{
    session->heard_ns = qs_now_ns();
    return qs_recv(session->worker, session->peer, TAG_START, NULL, 0,
                   &QS_OP_OPTIONS(.user = session, .tag_ignore = ORDER_BITS), NULL) == QS_OK;
}

static bool reply(struct session *session, enum perf_reply word)
{
    return ++session->pending_sends <= MAX_PENDING_SENDS &&
           send_word(session->worker, session->peer, TAG_REPLY, word, session) == QS_OK;
}

static bool post_receive(struct session *session)
{
    const struct buffers *buffers = &session->buffers;
    size_t offset = session->receive_offset;

    if (session->to_post == 0) {
        return true;
    }
    session->to_post--;
    session->receive_offset = next_offset(offset, buffers->size, buffers->span);
    return qs_recv(session->worker, session->peer, TAG_PAYLOAD, buffers->destination + offset,
                   buffers->size, &session->options, NULL) == QS_OK;
}

static bool post_echo(struct session *session)
{
    const struct buffers *buffers = &session->buffers;
    size_t offset = session->send_offset;

    session->send_offset = next_offset(offset, buffers->size, buffers->span);
    return ++session->pending_sends <= MAX_PENDING_SENDS &&
           qs_send(session->worker, session->peer, TAG_PAYLOAD, buffers->source + offset,
                   buffers->size, &session->options, NULL) == QS_OK;
}

static bool take_payload(struct session *session, const qs_event *event)
{
    session->wrong_size |= event->size != session->buffers.size;
    session->to_receive--;
    if (session->plan.test == TEST_LATENCY) {
        return post_echo(session) && post_receive(session);
    }
    return session->to_receive ? post_receive(session) : reply(session, REPLY_GOOD);
}

static bool start_round(struct session *session, uint64_t count)
{
    const struct plan *plan = &session->plan;
    bool is_small_stream = plan->test == TEST_STREAM && plan->size <= SMALL_MESSAGE_BYTES;
    uint64_t depth = is_small_stream ? MAX(plan->window, SMALL_STREAM_DEPTH) : plan->window;

    buffers_wipe(&session->buffers);
    session->count = count;
    session->to_receive = plan_is_one_sided(plan) ? 0 : count;
    session->to_post = session->to_receive;
    session->send_offset = session->receive_offset = 0;
    for (uint64_t index = 0; index < depth && plan->test != TEST_RPC; index++) {
        if (!post_receive(session)) {
            return false;
        }
    }
    return reply(session, REPLY_GOOD);
}

static bool take_order(struct session *session, const qs_event *event)
{
    if (event->tag == TAG_BEAT) {
        return true;
    }
    if (session->to_receive) {
        return false; /* The buffers are still the library's. */
    }
    if (event->tag == TAG_START) {
        return start_round(session, event->data);
    }
    bool good = session->plan.test == TEST_FETCH_ADD
                    ? buffers_check_counters(&session->buffers, session->count)
                    : !session->wrong_size && buffers_check(&session->buffers, session->count);
    return reply(session, good ? REPLY_GOOD : REPLY_CORRUPT);
}

static bool grant(struct session *session, uint8_t *bytes, unsigned access)
{
    const qs_range range = {bytes, MAX(session->buffers.span, 1)};
    qs_op op;

    return qs_grant(session->worker, session->peer, &range, 1, access, &session->options, &op) ==
               QS_OK &&
           qs_grant_export(session->worker, op, session->answer.grant) == QS_OK;
}

bool session_start(struct session *session, uint64_t timeout_ns)
{
    session->options = QS_OP_OPTIONS(.user = session);
    session->answer.timeout_ns = htole64(timeout_ns);
    if (!expect_order(session)) {
        return false;
    }
    switch (session->plan.test) {
    case TEST_READ:
        return grant(session, session->buffers.source, QS_ACCESS_READ);
    case TEST_WRITE:
        return grant(session, session->buffers.destination, QS_ACCESS_WRITE);
    case TEST_FETCH_ADD:
        return grant(session, session->buffers.destination, QS_ACCESS_READ | QS_ACCESS_WRITE);
    case TEST_RPC:
        return echo_prepare(session);
    default:
        return true;
    }
}

bool session_take_event(struct session *session, const qs_event *event)
{
    if (event->status != QS_OK) {
        return false;
    }
    if (event->kind != QS_EVENT_RECV) {
        session->pending_sends -= event->kind == QS_EVENT_SEND;
        return true;
    }
    if (event->tag == TAG_PAYLOAD) {
        return take_payload(session, event);
    }
    return take_order(session, event) && expect_order(session);
}

void session_release(struct session *session, qs_worker *worker)
{
    buffers_close(&session->buffers, worker);
    free(session->echoes);
}
