/* What this folder's files share. */
#ifndef LINK_PRIVATE_H
#define LINK_PRIVATE_H

#include "link/lane.h"

struct secrets {
    uint8_t shared_key[32]; /* A hash of the user's key, or zeros if there is none. */
    uint8_t grant_key[16];
    uint8_t random_key[16];
    uint64_t randoms_drawn;
    bool keyed;
};

struct links {
    const struct link_handlers *handlers;
    struct secrets secrets;
    struct list listeners;
    uint32_t listener_count;
    bool has_listened; /* On a list that could be its name. */
    char name[QS_MAX_NAME_BYTES + 1];
    struct list strangers; /* Oldest first. */
    uint32_t stranger_count;
    struct map lanes_by_name;
};

qs_status secrets_open(struct secrets *secrets, const qs_worker_options *options);
void secrets_close(struct secrets *secrets);
/* The proof for a JOIN or a WELCOME. It covers the frame's type, flags and other fields. */
void secrets_prove(const struct lane *lane, const struct frame *frame, uint64_t proof[2]);

/* Starts a lane, which is in no set. Its handshake must end within the time. NULL if it fails. */
struct lane *lane_dial(qs_worker *worker, const struct endpoint *endpoint, uint64_t within_ns,
                       struct failure *failure);
/* The same, for a lane that takes this place in the set. */
struct lane *lane_dial_into(struct lane_set *set, struct lane_slot *slot, enum lane_role role,
                            const struct endpoint *endpoint, uint64_t within_ns,
                            struct failure *failure);
/* Starts a lane on a channel that was accepted. */
void stranger_start(struct lane *lane, struct channel *channel);
/* Takes a stranger that has had no answer out of its worker, and leaves its channel open. */
void stranger_forget(struct lane *lane);
/* What a lane's chore usually does. */
void lane_flush_chore(struct chore *chore);
/* Has the worker's dispatcher pass on a stranger that has said this HELLO. */
void handover_start(struct lane *lane, const struct frame *hello, const uint8_t *payload);
/* Answers a HELLO that has this side's version. */
void handshake_answer(struct lane *lane, const struct frame *hello);
/* Says HELLO on a connection that this side has made. */
void handshake_start(struct lane *lane);
/* The worker with this id has answered a scout. */
void scout_take_answer(struct lane *scout, uint64_t answerer);
/* Whether its address leaves the transport open. */
bool dial_takes_any(const struct dial *dial);
void dial_succeeded(struct dial *dial);
/* Its lane is gone. */
void dial_failed(struct dial *dial, const struct failure *failure, bool was_ready);

enum lane_news {
    NEWS_READY,
    NEWS_CLOSED, /* On purpose. */
    NEWS_FAILED
};

void extras_note(struct lane *lane, enum lane_news news);
/* How long a wide lane is kept once it is idle. */
uint64_t extras_keep_ns(const struct lane_set *set);
/* Opens no more lanes, and forgets the ports. */
void extras_stop(struct lane_set *set);

#endif
