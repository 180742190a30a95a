/** @file A soak's control messages, which go beside the traffic. Fields are little-endian. */
#ifndef CLI_SOAK_CONTROL_H
#define CLI_SOAK_CONTROL_H

#include "common/greeting.h"
#include "soak/tally.h"

#define TAG_CONTROL UINT64_C(0x736e000000000000)
/** Its low bits are the sequence number. */
#define TAG_TRAFFIC UINT64_C(0x7374000000000000)
#define SEQUENCE_MASK ((UINT64_C(1) << 48) - 1)

extern const struct service soak_service;

struct soak_request {
    uint64_t seed;    /**< For the server's choices. */
    uint64_t is_last; /**< The client is done, and only wants the server's findings. */
};

/** Offers a grant, or answers a request. Either way it carries its sender's findings. */
struct control {
    uint64_t process; /**< Differs after a restart, when the findings count from zero again. */
    uint64_t findings[FINDING_KINDS];
    uint64_t key; /**< Of the grant's patterns, or in an answer of the messages'. */
    uint8_t grant[QS_GRANT_BYTES];
    uint64_t checksum;
};

/** A number that is random, and the same for the life of this process. */
uint64_t process_number(void);

/** Fills in everything but the grant. */
void control_seal(struct control *control, uint64_t key);

/** Whether a received control message is intact. If not, that is counted as a finding. */
bool control_check(const struct control *control, uint64_t size);

/** Adds to the tally what the server has found since its first control message to this process. */
void control_adopt_findings(const struct control *control);

#endif
