/** @file Faults: stalled reads, lost lanes and, in the guest, a slow or dead link. */
#ifndef CONTRACT_FAULT_H
#define CONTRACT_FAULT_H

#include "link.h"
#include "operation.h"

/** Reads of a buffer of the server's, which the client can start but not finish. */
struct stall {
    struct op grant;
    qs_remote remote;
    uint64_t slices_before;
};

/**
 * Connects a pair and stalls the client's reads of @p size bytes of PAYLOAD. A NIC or shared memory
 * serves reads for a frozen owner. So the guest delays the replies on the link, and elsewhere the
 * owner is frozen before the first use of a grant that needs it.
 */
struct stall connect_and_stall(size_t size);

/** Its last step, for a test that has a grant of its own. */
void begin_stall(struct stall *stall);

/** Polls the client until its read has gone as far as it can. */
void await_stalled(const struct stall *stall);

/** Ends the stall, and returns once all that it held back has been let through. */
void end_stall(void);

/** On shared memory or TCP, shuts a side's sockets down, and polls it until it has lost a lane. */
void cut_sockets(struct side *side);

/** What the server needs to destroy its lane. */
struct cutter {
    struct buffer scratch;
    qs_remote remote;
};

struct cutter connect_for_cutting(void);

/**
 * Destroys the lane from the server's end: by shutting its socket down, or on verbs by a fence with
 * no grace. It needs no help from the client, unless the lane has been cut before.
 */
void cut_lane(const struct cutter *cutter);

#endif
