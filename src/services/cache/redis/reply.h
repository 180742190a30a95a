/* Redis's replies: parsing them within limits, and putting an error into words. */
#ifndef SERVICES_CACHE_REDIS_REPLY_H
#define SERVICES_CACHE_REDIS_REPLY_H

#include "base/failure.h"

#include <hiredis.h>

/* hiredis allocates whatever a reply announces. This wraps its parser, and counts that first. */
struct reply_parser {
    redisReader *reader; /* NULL until the first bytes come. */
    const redisReplyObjectFunctions *unchecked;
    redisReplyObjectFunctions checked;
    size_t spent_bytes; /* On replies, since the owner last set this to zero. */
    bool is_over_limit;
};

qs_status reply_parser_feed(struct reply_parser *parser, const char *bytes, size_t size,
                            struct failure *failure);
/* After a feed, gives each whole reply, which the caller frees, and then QS_AGAIN. */
qs_status reply_parser_take(struct reply_parser *parser, redisReply **reply,
                            struct failure *failure);
void reply_parser_reset(struct reply_parser *parser);

/* Whether it is a string with no zero byte inside. */
bool reply_is_text(const redisReply *reply);
/* Whether it is an error with this code, such as "MOVED". */
bool reply_has_code(const redisReply *reply, const char *code);
/* Fails with an error's own words and a cure. They are left out if they hold `secret`. */
qs_status reply_explain(const redisReply *error, const char *secret, struct failure *failure);

#endif
