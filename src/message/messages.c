/* Setting up this folder's parts of a worker and a peer, and routing its frames. */
#include "message/private.h"

#include <stdlib.h>

qs_status messages_open(qs_worker *worker, uint32_t salt)
{
    worker->messages = calloc(1, sizeof(*worker->messages));
    if (!worker->messages)
        return fail_with(QS_NO_RESOURCES);
    table_init(&worker->messages->stored, HANDLE_MESSAGE, sizeof(struct message), salt);
    matcher_open(worker, secrets_random(worker));
    briefs_init(worker);
    return QS_OK;
}

void messages_close(qs_worker *worker)
{
    if (!worker->messages)
        return;
    matcher_close(&worker->messages->matcher);
    table_destroy(&worker->messages->stored);
    free(worker->messages);
}

size_t message_peer_size(void)
{
    return sizeof(struct message_peer);
}

void message_peer_opened(struct peer *peer)
{
    struct message_peer *own = mail_of(peer);

    own->urgent_sent = own->backlog_count = own->turn_count = 0;
    own->turn = (struct link){0};
    LISTS_INIT(&own->laneless, &own->waiting, &own->passing, &own->urgent, &own->messages);
}

uint32_t messages_stored(const qs_worker *worker)
{
    return worker->messages->stored.count;
}

uint32_t receives_waiting(const qs_worker *worker)
{
    return worker->messages->matcher.receives_waiting +
           briefs_running(&worker->messages->brief_receives);
}

void message_take_frame(struct lane *lane, struct frame *frame, const uint8_t *payload)
{
    if (LIKELY(frame->type <= FRAME_OFFER))
        take_message(lane, frame, payload);
    else if (frame->type == FRAME_WITHDRAW)
        take_withdraw(lane_peer(lane), frame->handle);
    else
        take_finish(lane_peer(lane), frame);
}
