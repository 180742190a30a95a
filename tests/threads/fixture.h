/** @file Two runners in this process, threads that use them, and a count of each completion. */
#ifndef THREADS_FIXTURE_H
#define THREADS_FIXTURE_H

#include "unit.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    THREAD_COUNT = 4,
    MAX_HELD = 256
};

#define assert_status(actual, expected)                                                            \
    assert_string_equal(qs_status_name(actual), qs_status_name(expected))

/** Each test has a hang guard, which ends the process. */
#define WAIT_UNTIL(condition)                                                                      \
    while (!(condition))                                                                           \
    pause_briefly()
void pause_briefly(void);

/** Defines a test for shared memory and one for TCP. Each starts with a connected pair. */
#define PAIR_TEST(name)                                                                            \
    static void name(void);                                                                        \
    UNIT_TEST(name##_on_shm)                                                                       \
    {                                                                                              \
        open_pair(QS_TRANSPORT_SHM);                                                               \
        name();                                                                                    \
    }                                                                                              \
    UNIT_TEST(name##_on_tcp)                                                                       \
    {                                                                                              \
        open_pair(QS_TRANSPORT_TCP);                                                               \
        name();                                                                                    \
    }                                                                                              \
    static void name(void)

/** The server has the methods "echo", and "hold", which adds its request to `held`. */
struct pair {
    qs_runner *client;
    qs_runner *server;
    qs_server *service;
    qs_peer peer; /**< The server, to the client. */
    char address[QS_ADDRESS_BYTES];
    const qs_incoming *held[MAX_HELD];
    atomic_uint held_count;
    atomic_uint echoed;
};

extern struct pair pair;

/** An operation's `user`. Its completion may come as an event or to punch(). */
struct ticket {
    atomic_uint completions;
    qs_status status;
    qs_op op;
    /** If set, runs after the completion is counted. */
    void (*then)(void);
};

void punch(qs_worker *worker, const qs_event *event);
qs_status await_ticket(const struct ticket *ticket);

void open_client(void);
/** Listens at the pair's address, and updates that. */
void open_server(void);
void open_pair(qs_transport transport);
void connect_client(void);

/** Enters a runner that must be open. */
qs_worker *enter(qs_runner *runner);
qs_worker_stats stats(qs_runner *runner);

/** Enters the client and starts a call with no request. Returns any refusal. */
qs_status submit_call(const char *method, struct ticket *ticket, qs_callback callback);
/** Enters, cancels and leaves. Returns any refusal. */
qs_status enter_and_cancel(qs_runner *runner, qs_op op);
/** Starts a timer on the client. */
void submit_timer(uint64_t timeout_ns, struct ticket *ticket, qs_callback callback);

/** Runs @p work on THREAD_COUNT threads, which are numbered from zero. */
void start_threads(void (*work)(size_t number));
void join_threads(void);

#endif
