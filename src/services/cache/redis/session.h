/* A directory's requests, as blocking calls. One thread at a time may use a session. */
#ifndef SERVICES_CACHE_REDIS_SESSION_H
#define SERVICES_CACHE_REDIS_SESSION_H

#include "services/cache/redis/claim.h"
#include "services/cache/redis/cluster.h"

struct session {
    struct redis_settings settings;
    struct cluster cluster;
    struct claim claim;
};

/* Reads the password and the certificates, and connects to nothing yet. Sets qs_last_error(). */
qs_status session_open(struct session *session, const struct directory_options *options);
void session_close(struct session *session);

/* These may leave an answer in *answer even if they fail. It is the caller's to free. */
qs_status session_find(struct session *session, struct roster_version known,
                       const uint64_t *digests, size_t count, struct directory_answer **answer,
                       struct failure *failure);
qs_status session_update(struct session *session, const struct directory_update *update,
                         struct directory_answer **answer, struct failure *failure);

#endif
