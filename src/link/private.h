/* What this folder's files share. */
#ifndef LINK_PRIVATE_H
#define LINK_PRIVATE_H

#include "link/lane.h"

#include <openssl/types.h>

#define SECRET_BYTES 32

struct secrets {
    EVP_CIPHER_CTX *cipher;
    uint64_t randoms_drawn;
};

/* Two hashes of one of the user's keys. */
struct shared_key {
    uint64_t id; /* Public, and never zero. */
    uint8_t secret[SECRET_BYTES];
};

/* A worker dials with the first, and admits either. */
struct keys {
    unsigned count;
    struct shared_key held[2];
};

struct links {
    const struct link_handlers *handlers;
    struct secrets secrets;
    struct keys keys;
    char *key_file; /* NULL if they came from none. */
    struct list keyed_lanes;
    struct tls_context *tls;
    bool bars_rdma;
    struct list listeners;
    uint32_t listener_count;
    bool has_listened; /* On a list that could be its name. */
    char name[QS_MAX_NAME_BYTES + 1];
    struct list strangers; /* Oldest first. */
    uint32_t stranger_count;
    struct map lanes_by_name;
};

qs_status secrets_open(struct secrets *secrets);
void secrets_close(struct secrets *secrets);
/* Describes OpenSSL's latest error, and clears it. */
struct failure *crypto_failure(struct failure *failure, const char *action);

qs_status keys_open(struct links *links, const qs_worker_options *options);
/* These fill in empty keys, and refuse as a public call does. Its text names the `origin`. */
qs_status keys_parse(struct keys *keys, const char *given, size_t given_size, const char *origin);
qs_status keys_read_file(struct keys *keys, const char *path, const char *origin);
void keys_close(struct links *links);
/* NULL if the worker holds no key with that id. */
const struct shared_key *keys_find(const struct keys *keys, uint64_t id);

/* Settles the worker's `encryption`, once it has its keys. */
qs_status privacy_open(qs_worker *worker);
qs_privacy privacy_choose(const struct lane *lane, uint8_t their_offer, bool is_direct);
/* Refuses RDMA if encryption is required. */
qs_status privacy_check_transport(const qs_worker *worker, qs_transport transport,
                                  struct failure *failure);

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
/* The channel has no room. */
void lane_block(struct lane *lane);
/* What a lane's chore usually does. */
void lane_flush_chore(struct chore *chore);
/* Has the worker's dispatcher pass on a stranger that has said HELLO. */
void handover_start(struct lane *lane);
/* Answers a HELLO that has this side's version. */
void handshake_answer(struct lane *lane);
/* The other end has proved the key, or there is none. */
void handshake_take_session(struct lane *lane);
/* The other end is no worker that this one can talk to, unless its answer was damaged. */
void lane_give_up(struct lane *lane, const struct failure *failure);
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
