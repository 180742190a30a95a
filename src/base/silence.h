/*
 * Telling a slow peer from a silent one. A service checks from time to time whether any bytes have
 * come from the peer. Only incoming bytes count, since a kernel takes bytes for a frozen peer too.
 */
#ifndef BASE_SILENCE_H
#define BASE_SILENCE_H

#include "base/basics.h"

#include <quiesce/peer.h>

/* How long a peer has sent nothing. Starts as zeros. */
struct silence {
    uint64_t received_bytes;
    uint64_t duration_ns;
};

/*
 * Call it every `period_ns`. Silence is counted in periods and not by the clock, so a peer is not
 * blamed for time in which this side did not poll.
 */
static inline void silence_check(struct silence *silence, const qs_worker *worker, qs_peer peer,
                                 uint64_t period_ns)
{
    qs_lane_info lane = QS_INIT(qs_lane_info);
    uint64_t bytes = 0;

    for (unsigned i = 0; i < QS_MAX_LANES && qs_lane_query(worker, peer, i, &lane) == QS_OK; i++)
        bytes += lane.bytes_received;
    silence->duration_ns = bytes == silence->received_bytes ? silence->duration_ns + period_ns : 0;
    silence->received_bytes = bytes;
}

#endif
