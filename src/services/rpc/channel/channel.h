/*
 * A channel's state. names.c turns its addresses into *members*, one for each server. members.c
 * judges those and picks one, and calls.c takes a call through its tries.
 */
#ifndef SERVICES_RPC_CHANNEL_CHANNEL_H
#define SERVICES_RPC_CHANNEL_CHANNEL_H

#include "base/list.h"
#include "services/rpc/client.h"

/* members.c: one server, or one worker of it. */
struct member {
    qs_channel *channel;
    struct name *name;
    qs_peer peer;
    uint32_t place;  /* In the list of all. */
    uint32_t number; /* Among the address's workers. */
    qs_server_state state;
    bool is_retired;   /* Its name no longer leads to it. It goes once it is idle. */
    bool is_in_round;  /* The channel waits for the result of its ping. */
    bool has_answered; /* Since the last check. */
    bool has_missed;   /* A call has given up on it since its last answer. */
    uint32_t in_flight;
    uint64_t tries;
    qs_op ping;
    uint64_t due_ns;   /* Of its next ping. */
    uint64_t pause_ns; /* Between pings, while it is down. */
    uint64_t busy_until_ns;
    uint64_t silent_ns; /* How long a ping has waited, counted in checks. */
    qs_status failure;
    struct error_text *failure_text;
    char address[];
};

struct members {
    struct member **all;
    uint32_t count;
    uint32_t cursor; /* Where the next pick starts. */
    uint32_t first_number;
    /* Pings and first lookups that calls with no server wait for, before they go or give up. */
    uint32_t round_left;
    uint64_t round_ns; /* How long that has taken, counted in checks. */
};

/* names.c: one address as it was given. */
struct name {
    qs_channel *channel;
    const char *text;
    char *found; /* The lookup's answer. */
    size_t found_room;
    bool is_being_looked_up;
    bool has_result;
    uint64_t looked_up_ns; /* QS_FOREVER if it is a plain address, which cannot change. */
    bool is_doubted;       /* One of its members has gone down since then. */
};

struct names {
    char *text; /* The whole list, with a zero after each address. */
    struct name *all;
    uint32_t count;
};

/* calls.c */
struct channel_calls {
    struct list running;
    struct list waiting; /* For a server, oldest first. */
    uint64_t budget;     /* In hundredths of a try. */
    uint64_t hedge_ns;
};

/* channel.c: the timer of the checks. */
struct ticker {
    qs_op timer;
    uint64_t period_ns; /* Zero while it is stopped. */
    uint64_t calls_seen;
    uint64_t unused_ns;
};

struct qs_channel {
    qs_worker *worker;
    qs_op task;
    uint64_t uses; /* By its task, and by each call. */
    bool is_closed;
    qs_channel_options options;
    qs_channel_stats stats;
    struct members members;
    struct names names;
    struct channel_calls calls;
    struct ticker ticker;
};

/* The options of something that the channel does for itself. */
static inline qs_op_options channel_part(const qs_channel *channel, qs_callback callback,
                                         void *user)
{
    return QS_OP_OPTIONS(.user = user, .callback = callback, .task = channel->task);
}

/* channel.c */
#define CHECK_PERIOD_NS (50 * QS_MS)
/* Call when the channel is used, unless it is being checked at the full rate. */
void channel_wake(qs_channel *channel);
void channel_drop(qs_channel *channel);

/* names.c */
qs_status names_open(qs_channel *channel, const char *addresses);
void names_check(qs_channel *channel, uint64_t now_ns);
void names_free(struct names *names);

/* members.c */
/* Adds one for each connection, as far as there is room. */
void members_add(qs_channel *channel, struct name *name, const char *address);
void member_retire(struct member *member);
/* NULL if none but `avoided` can take a call. `has_other` says whether a second one is up. */
struct member *members_pick(const qs_channel *channel, const struct member *avoided,
                            bool *has_other);
/* A try has gone to it. */
void member_note_try(struct member *member);
/* Takes the result of a try. Returns whether the server has gone, or is going. */
bool member_note_result(struct member *member, const qs_event *event);
/* Pings all that are down, unless such a round is under way. */
void members_start_round(qs_channel *channel);
/* Something that the round waited for has ended. */
void members_step_round(qs_channel *channel);
/* Returns whether any has been silent for so long that calls should leave it. */
bool members_check(qs_channel *channel, uint64_t now_ns, uint64_t period_ns);
bool member_is_stuck(const struct member *member);
/* Says why no server is up. The status is QS_UNREACHABLE unless waiting cannot help. */
void members_explain(const qs_channel *channel, struct failure *failure);
void members_disconnect(qs_channel *channel);
void members_free(struct members *members);

/* calls.c */
void calls_init(qs_channel *channel);
/* Sends the calls that wait, if there is a server. After a round, some may fail instead. */
void calls_release(qs_channel *channel, bool round_has_ended);
/* Gives idempotent calls on stuck servers another. */
void calls_rescue(qs_channel *channel);
void calls_end_all(qs_channel *channel);

#endif
