/* Which client may change a volume: the latest claim, and whether its client is still there. */
#ifndef SERVICES_VOLUME_SERVER_WRITER_H
#define SERVICES_VOLUME_SERVER_WRITER_H

#include "services/volume/server/disk.h"

struct writer {
    qs_worker *worker;
    struct volume_claim claim;
    qs_peer peer; /* That its latest request came from. None if it has not come since the start. */
    qs_op pin;    /* A task that keeps that peer from being evicted. */
    uint64_t expected_until_ns; /* How long the writer of an earlier server has to come back. */
    bool was_released;
};

/* `recorded` is the claim that the last server of the image left. */
void writer_init(struct writer *writer, qs_worker *worker, const struct volume_claim *recorded);

/* Takes note of any request, which shows where the writer is if it has the term. */
void writer_note_request(struct writer *writer, uint64_t term, qs_peer peer);

/* The writer's name if it is connected, and otherwise "". */
const char *writer_name(const struct writer *writer);

/* Whether a change with this term may be made. If not, it gives QS_FENCED and says why. */
qs_status writer_check(const struct writer *writer, uint64_t term, struct failure *failure);

/*
 * Decides on a claim, which may name a term to take over from. On QS_OK the claimant has the term
 * from now on. QS_AGAIN means that it is too soon to tell whether the writer has gone.
 */
qs_status writer_claim(struct writer *writer, const struct volume_claimant *claimant,
                       uint64_t over_term, qs_peer peer, struct failure *failure);

/* Ends the claim if it has this term, and returns whether it did. */
bool writer_release(struct writer *writer, uint64_t term);

/* Fills in the failure of a claim that lost to the latest one, and returns it. */
const struct failure *writer_refuse(const struct writer *writer, struct failure *room);

#endif
