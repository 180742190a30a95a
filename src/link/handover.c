/*
 * Moving an accepted lane from a dispatcher to the worker that its HELLO asks for. The dialer sends
 * nothing more until it has an answer, so the channel and the greeting are all there is to move.
 */
#include "link/private.h"

#include <stdlib.h>

struct lane_handover {
    struct handover handover;
    struct lane *lane;
};

/* The lane keeps its memory, so that a worker can always take it, if only to stop it. */
static void finish(struct handover *handover, qs_worker *worker, bool is_wanted)
{
    struct lane_handover *moving = CONTAINER_OF(handover, struct lane_handover, handover);
    struct lane *lane = moving->lane;
    int error = lane->transport->move_in(lane->channel, worker);
    const struct lane_greeting greeting = lane->greeting;

    stranger_start(lane, lane->channel);
    lane->greeting = greeting;
    if (!is_wanted)
        lane_stop(lane, false);
    else if (error)
        lane_fail(lane, FAILURE_OF_ERRNO(-error, "take over a connection"));
    else
        handshake_answer(lane);
    free(moving);
}

/* A scout would take any answer to mean that a slow worker had been replaced. */
static void turn_away(struct lane *lane, const struct failure *failure)
{
    (lane->greeting.is_scout && failure->status == QS_AGAIN ? lane_fail
                                                            : handshake_reject)(lane, failure);
}

static void hand_over(struct chore *chore)
{
    struct lane *lane = CONTAINER_OF(chore, struct lane, chore);
    struct dispatcher *dispatcher = transports_dispatcher(lane->worker);
    struct lane_handover *moving = NULL;
    struct failure failure;

    chore->run = lane_flush_chore;
    if (lane_is_mid_frame(lane)) {
        lane_violation(lane, "a handshake out of turn");
        return;
    }
    moving = malloc(sizeof(*moving));
    if (!moving) {
        turn_away(lane, FAILURE(QS_AGAIN, "%s", qs_status_text(QS_NO_RESOURCES)));
        return;
    }
    *moving = (struct lane_handover){.handover.finish = finish, .lane = lane};
    if (dispatcher->take(dispatcher, lane->channel->remote.choice, &moving->handover, &failure) !=
        QS_OK) {
        free(moving);
        turn_away(lane, &failure);
        return;
    }
    stranger_forget(lane);
    lane->transport->move_out(lane->channel);
}

void handover_start(struct lane *lane)
{
    lane->greeting.expected = FRAME_TYPES; /* So that any further frame is out of turn. */
    /* The transport is still reading the channel. A stop meanwhile replaces the chore. */
    list_remove_if_linked(&lane->chore.link);
    lane->chore.run = hand_over;
    chore_schedule(lane->worker, CHORE_CLEAN_UP, &lane->chore);
}
