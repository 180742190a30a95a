/**
 * @file
 * How every conversation starts. The client names a service and makes a request, and the server
 * accepts or says why not. So a client at the wrong kind of server learns that at once.
 */
#ifndef CLI_GREETING_H
#define CLI_GREETING_H

#include <quiesce/quiesce.h>
#include <stdbool.h>

/** Services use other tags. */
#define TAG_GREETING UINT64_C(0x7173000000000001)
#define TAG_ANSWER UINT64_C(0x7173000000000002)

struct service {
    uint64_t code; /**< Differs between services, and between versions of one's messages. */
    size_t request_size;
    size_t answer_size;   /**< Below QS_TEXT_BYTES. */
    const char *mismatch; /**< What its server tells the client of another service. */
};

/** Connects and waits for the answer. @p request must outlive the worker. */
bool greet(qs_worker *worker, const char *address, const struct service *service,
           const void *request, void *answer, qs_peer *peer);

/** As greet(), but each step waits for @p timeout_ns, or for the worker's timeout if that is 0. */
bool greet_within(qs_worker *worker, const char *address, const struct service *service,
                  const void *request, void *answer, qs_peer *peer, uint64_t timeout_ns);

/** The server's side of the greeting. It is the `user` of its own operations. */
struct acceptor {
    qs_worker *worker;
    const struct service *service;
    void *request; /**< Room for one request. */
};

/** Posts the receive for the next client's greeting. */
bool acceptor_post(struct acceptor *acceptor);

/**
 * Takes the acceptor's event, and says whether it is a new client's request for the service. If so,
 * call acceptor_accept() or acceptor_refuse(). Either way, call acceptor_post() next.
 */
bool acceptor_has_client(struct acceptor *acceptor, const qs_event *event);

/** Keeps @p peer, with @p user for its events. @p answer must last until the peer is closed. */
bool acceptor_accept(struct acceptor *acceptor, qs_peer peer, const void *answer, void *user);

/** Tells @p peer why not, and closes it. @p reason must outlive the worker. */
void acceptor_refuse(struct acceptor *acceptor, qs_peer peer, const char *reason);

#endif
