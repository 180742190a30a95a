/**
 * @file
 * What `send` and `recv` share. After the greeting, the sender sends chunks and then their
 * checksum. Both sides send heartbeats, so silence is a failure and idleness is not. Either side
 * ends the transfer with a verdict: that the data is stored, or the reason for giving up.
 */
#ifndef CLI_TRANSFER_H
#define CLI_TRANSFER_H

#include "common/greeting.h"
#include "common/options.h"
#include "common/output.h"
#include "transfer/progress.h"
#include "transfer/pump.h"

/** The request and the answer. Fields are little-endian. */
struct transfer_terms {
    uint64_t timeout_ns;
    uint64_t size; /**< From the sender, and only for the progress bar. May be SIZE_UNKNOWN. */
};

extern const struct service transfer_service;

struct transfer {
    const struct arguments *arguments;
    qs_worker *worker;
    struct acceptor *acceptor; /**< Refuses further senders. NULL for a sender. */
    qs_peer peer;
    struct pump pump;
    struct progress progress;
    struct transfer_terms own_terms;

    qs_peer_info route;
    uint64_t elapsed_ns;
    uint64_t interval_ns;
    uint64_t next_beat_ns;
    uint64_t heard_ns;     /**< When the peer last showed that it lives. */
    uint64_t unblocked_ns; /**< When it last said that its output takes data. */
    uint64_t beat_bytes;   /**< The pump's count at the last heartbeat. */
    bool beat_pending;
    bool posted_last; /**< The checksum has left, so the receiver may store the file. */
    bool peer_silent;
    bool peer_ended;
    bool stored;
    char peer_verdict[LINE_BYTES];
};

/** Opens the worker. On success, call transfer_close() in the end. */
bool transfer_open(struct transfer *transfer, const struct arguments *arguments, uint64_t size);

/** With the peer greeted and the pump started, moves the data and settles the outcome. */
void transfer_run(struct transfer *transfer, const struct transfer_terms *peer_terms,
                  bool show_progress);

/** Frees everything. If the data is stored, reports that and returns true. */
bool transfer_close(struct transfer *transfer);

#endif
