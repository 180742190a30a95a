#include "perf/echo.h"

#include <stdlib.h>
#include <string.h>

#define CODE_REFUSED 1

static bool has_attachments(const struct session *session)
{
    return session->buffers.size > MAX_ECHO_BODY_BYTES;
}

static void free_echo(struct echo *echo)
{
    echo->next_free = echo->session->free_echoes;
    echo->session->free_echoes = echo;
}

bool echo_prepare(struct session *session)
{
    if (!has_attachments(session)) {
        return true;
    }
    session->echoes = calloc(session->plan.window, sizeof *session->echoes);
    for (size_t index = 0; session->echoes && index < session->plan.window; index++) {
        session->echoes[index].session = session;
        free_echo(&session->echoes[index]);
    }
    return session->echoes != NULL;
}

/** A refused reply is ignored: either the caller gets an error, or it has gone. */
static void answer_attachment(qs_worker *worker, const qs_event *event)
{
    struct echo *echo = event->user;
    struct session *session = echo->session;
    const qs_range range = {session->buffers.source + echo->offset, session->buffers.size};

    (void)worker;
    if (event->status == QS_OK) {
        session->to_receive--;
        qs_reply(echo->server, echo->request,
                 &QS_REPLY(.attachment = &range, .attachment_count = 1));
    } else {
        qs_reply_error(echo->server, echo->request, CODE_REFUSED, event->detail);
    }
    free_echo(echo);
}

static void take_attachment(struct session *session, qs_server *server, qs_request request,
                            size_t offset)
{
    const qs_range range = {session->buffers.destination + offset, session->buffers.size};
    struct echo *echo = session->free_echoes;

    if (qs_request_receive(server, request, &range, 1,
                           &QS_OP_OPTIONS(.callback = answer_attachment, .user = echo),
                           NULL) != QS_OK) {
        qs_reply_error(server, request, CODE_REFUSED, qs_last_error());
        return;
    }
    session->free_echoes = echo->next_free;
    *echo =
        (struct echo){.session = session, .server = server, .request = request, .offset = offset};
}

static bool is_expected(const struct session *session, const qs_incoming *call)
{
    if (!session || session->closing || session->plan.test != TEST_RPC || session->to_post == 0) {
        return false;
    }
    return has_attachments(session)
               ? call->attachment_size == session->buffers.size && session->free_echoes
               : call->size == session->buffers.size;
}

void echo_take_call(struct session *session, qs_server *server, const qs_incoming *call)
{
    if (!is_expected(session, call)) {
        qs_reply_error(server, call->request, CODE_REFUSED,
                       "the call is no part of an agreed test; use 'quiesce perf run --test rpc'");
        return;
    }
    const struct buffers *buffers = &session->buffers;
    size_t offset = session->receive_offset;

    session->to_post--;
    session->receive_offset = next_offset(offset, buffers->size, buffers->span);
    if (has_attachments(session)) {
        take_attachment(session, server, call->request, offset);
        return;
    }
    session->to_receive--;
    memcpy(buffers->destination + offset, call->body, buffers->size);
    qs_reply(server, call->request,
             &QS_REPLY(.response = buffers->source + offset, .response_size = buffers->size));
}
