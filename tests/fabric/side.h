/* One side of a conversation, in a domain of its own so that polling one does not poll another. */
#ifndef SIDE_H
#define SIDE_H

#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define HANG_GUARD_MS 60000
#define NAME_BYTES sizeof(struct sockaddr_in)
#define MIB ((size_t)1 << 20)
#define CANARY 0xA5
#define KEY UINT64_C(0xfedcba9876543210)
#define BOTH_WAYS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define USUAL                                                                                      \
    (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE)
/* The address of the first name that a side inserts. */
#define OTHER 0

#define OK(call) assert_int_equal(call, 0)
#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, pair_open, pair_close)

struct side {
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *vector;
    struct fid_cq *queue;
    struct fid_ep *endpoint;
    char name[NAME_BYTES];
};

struct pair {
    struct side a;
    struct side b;
};

struct outcome {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
    char error_data[128];
};

struct fi_info *hints_new(uint64_t capabilities);
/* Frees the hints. The endpoint is not enabled yet, so that more can be bound to it. */
void side_prepare(struct side *side, struct fi_info *hints, uint64_t bind_flags);
void side_open(struct side *side, uint64_t capabilities, uint64_t bind_flags);
void side_open_with(struct side *side, uint64_t capabilities, uint64_t bind_flags, int mr_mode);
void side_close_endpoint(struct side *side);
void side_close(struct side *side);
fi_addr_t side_insert(struct side *side, const char *name);
/* Registers memory under KEY. */
struct fid_mr *expose(struct side *side, void *bytes, size_t size, uint64_t access);
/* Enables both, and gives each the other as OTHER. */
void pair_introduce(struct pair *pair);
/* Two sides that have each other as OTHER, and have yet to connect. */
int pair_open(void **state);
int pair_close(void **state);

/* Waits for the next entry, be it a success or an error. */
struct outcome next_outcome(struct side *side);
/* The same, which must have this error, or none, and this context. */
struct outcome expect(struct side *side, int error, void *context);
void expect_nothing(struct side *side);
/* When it returns, `to` has all the messages that `from` sent before. Both queues must be empty. */
void pass_marker(struct side *from, struct side *to);
/* Peeks until a message with the tag is there. */
struct outcome await_message(struct side *side, uint64_t tag, uint64_t flags, void *context);

uint8_t *bytes_new(size_t size, int value);
bool bytes_all(const uint8_t *bytes, size_t size, int value);

int run_info_tests(void);
int run_message_tests(void);
int run_many_tests(void);
int run_access_tests(void);
int run_atomic_tests(void);
int run_counter_tests(void);
int run_order_tests(void);
int run_promise_tests(void);
int run_wait_tests(void);
int run_lock_test(void);
/* It needs verbs, where registering pins memory. */
int run_pinning_test(void);
/* They need a libcuda.so.1. */
int run_gpu_tests(void);
/* It takes 600 MB, so it runs once and alone. */
int run_full_domain_test(void);
/* The other process of the tests of a dead or frozen peer. */
int play_victim(const char *hex_name);

#endif
