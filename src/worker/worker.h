/* A worker is made of all the other folders' parts. This one opens them, joins them and closes
 * them. */
#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include "message/message.h"

/* handlers.c */
extern const struct engine_handlers engine_handlers;
extern const struct memory_handlers memory_handlers;
extern const struct channel_handlers channel_handlers;
extern const struct link_handlers link_handlers;
extern const struct peer_handlers peer_handlers;
extern const struct access_handlers access_handlers;

/* input.c: the channel handlers. */
size_t worker_find_sink(struct channel *channel, struct iovec *parts, size_t capacity,
                        size_t *size);
void worker_take_sunk(struct channel *channel, size_t size);
bool worker_take_input(struct channel *channel, const uint8_t *bytes, size_t size);

/* settings.c: fills in the defaults and checks the limits. */
qs_status settings_read(const qs_worker_options *given, qs_worker_options *options);

/* worker.c: frees a worker whose memory is quiet, once its callbacks have run. */
void worker_finish_closing(qs_worker *worker);

#endif
