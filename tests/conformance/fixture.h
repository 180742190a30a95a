/* The two ends of a connection, made with nothing but rdma_cm and verbs. */
#ifndef CONFORMANCE_FIXTURE_H
#define CONFORMANCE_FIXTURE_H

#include "platform.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#define MEMORY_BYTES 32768U
#define DEPTH 8
#define INLINE_BYTES 96 /* The least that any device takes. */
#define RETRY_FOR_EVER 7
#define PRIVATE_BYTES 256
#define HANG_GUARD_NS (10000 * MS)
/* How long to watch for something that must not come. */
#define WATCH_NS (20 * MS)
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t guard_ns = platform_now_ns() + HANG_GUARD_NS; !(condition); platform_pause())    \
    assert_true(platform_now_ns() < guard_ns)

struct fact {
    const char *name;
    void (*body)(void);
    unsigned needs;
};

void fact_register(struct fact *fact);

/* Defines a test, for devices that have the traits. */
#define FACT(needs, name)                                                                          \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct fact fact = {#name, name, needs};                                            \
        fact_register(&fact);                                                                      \
    }                                                                                              \
    static void name(void)

/* A test that destroys a part itself sets it to NULL. */
struct end {
    enum side side;
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener;
    struct rdma_cm_id *id;
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    struct ibv_cq *queue;
    struct ibv_mr *region; /* All of `bytes`, with every right unless it is registered again. */
    struct ibv_mw *window;
    struct ibv_qp_cap limits;
    bool borrows_domain;
    uint8_t private_data[PRIVATE_BYTES]; /* From its last event. */
    uint8_t private_size;
    uint8_t bytes[MEMORY_BYTES];
};

struct settings {
    uint8_t ack_timeout; /* Zero for the default. */
    uint8_t retries;
    uint8_t not_ready_retries;
};

/* A SEND that finds no receive waits, and holds up all behind it. */
#define PATIENT ((struct settings){0, RETRY_FOR_EVER, RETRY_FOR_EVER})

/* The ends of the latest connection. */
extern struct end *client;
extern struct end *server;

/* fixture.c */
/* Enters the end's side, for calls on its parts. */
struct end *use(struct end *end);
/* Makes two new ends. The new server has the domain of the last one, if there was one. */
void ends_open(void);
void ends_close(void);
/* Forgets every end without a call to the device. */
void ends_abandon(void);
void end_close(struct end *end);
void server_listen(struct sockaddr_in address);
/* The steps of connect_ends(), after listening. Each side's private data is its name. */
void client_request(struct settings settings, in_port_t port);
void server_take_request(void);
void server_accept(struct settings settings);
void connect_ends(struct settings settings);
/* Takes the end's next event, which must be of the type, and returns a copy. */
struct rdma_cm_event expect_event(struct end *end, enum rdma_cm_event_type type);

/* work.c */
void watch(uint64_t time_ns);
void register_again(struct end *end, unsigned access);
enum ibv_qp_state state_of(struct end *end);
void enter_error_state(struct end *end);
/* Posts one request on the start of the end's bytes, and returns what the call did. */
int try_post(struct end *end, struct ibv_send_wr request, uint32_t size);
/* Its immediate data is its id. */
void post_send(struct end *end, uint64_t id, uint32_t size, unsigned flags);
/* Signalled, from the client to the server's bytes at the offset. Its id is its opcode. */
void post_access(enum ibv_wr_opcode opcode, uint32_t key, uint32_t offset, uint32_t size);
/* A signalled WRITE of no bytes, with no key. */
void post_marker(struct end *end, uint64_t id);
void post_receive(struct end *end, uint64_t id);
/* Takes the end's next completion, which must be this one. */
struct ibv_wc expect_completion(struct end *end, uint64_t id, enum ibv_wc_status status);
void expect_no_completion(struct end *end);
void expect_access(enum ibv_wr_opcode opcode, uint32_t key, uint32_t offset, uint32_t size,
                   enum ibv_wc_status status);
/* Binds the server's window to the start of its bytes, under its next key, and returns that. */
uint32_t bind_window(uint32_t size);
void post_invalidate(uint64_t id);
bool all_are(const uint8_t *bytes, size_t size, uint8_t value);

#endif
