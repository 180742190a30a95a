/** @file What the cache's client commands share: each makes one request and ends. */
#ifndef CLI_CACHE_REQUEST_H
#define CLI_CACHE_REQUEST_H

#include "common/options.h"

#include <quiesce/quiesce.h>

/** The options of `cache put`. */
extern const struct option_rule put_rules[];
/** The same less the replicas, for other commands with a KEY. */
#define KEY_RULES (put_rules + 1)
/** The same, less the namespace too. */
#define KEYLESS_RULES (put_rules + 2)

typedef qs_status (*batch_call)(qs_cache *cache, const qs_batch *batch,
                                const qs_op_options *options, qs_op *op);

/** What a request found out about KEY. */
struct outcome {
    qs_status status; /**< QS_OK or QS_EXISTS. */
    uint64_t size;
    unsigned copies;               /**< After a put. */
    char holder[QS_ADDRESS_BYTES]; /**< Empty after a delete. */
};

/** Checks KEY and the namespace. */
bool request_check_key(const struct arguments *arguments);

/**
 * Room for the largest block and one byte more, which takes memory only where it is written. It
 * lasts as long as the process. Returns NULL after recording a failure.
 */
uint8_t *request_room(void);

/** Makes @p call for KEY, with @p range as its bytes. A miss is a failure. */
bool request_block(const struct arguments *arguments, batch_call call, qs_range range,
                   struct outcome *outcome);

bool request_stats(const struct arguments *arguments, qs_cache_stats *stats);

/** Prints @p outcome as JSON, with @p result as the word for it. */
bool print_outcome(const struct outcome *outcome, const char *result);

#endif
