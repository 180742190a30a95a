/* The provider's limits and parameters, and what all its parts use. */
#ifndef PROVIDER_H
#define PROVIDER_H

#include <quiesce/quiesce.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define PROVIDER_NAME "quiesce"
#define PROTOCOL_ID (FI_PROV_SPECIFIC | 0x5153U) /* "QS" */
#define PROTOCOL_VERSION 2

#define MAX_INJECT_BYTES 4096
#define MAX_IOV 4
#define MAX_ATOMIC_BYTES ((size_t)1 << 30)
/* In one domain. Requests are pending operations and unread completions. */
#define MAX_REQUESTS (1 << 20)
#define MAX_ENDPOINTS 256
#define MAX_QUEUES (2 * MAX_ENDPOINTS)
#define MAX_COUNTERS 4096
#define MAX_REGIONS 65536
/* In one address vector. */
#define MAX_ADDRESSES (1 << 20)

#define COMPLETION_LEVELS (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)
#define TRANSMIT_FLAGS (FI_COMPLETION | FI_INJECT | COMPLETION_LEVELS)
#define RECEIVE_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* Every object starts with the handle that libfabric knows it by. */
#define OBJECT_OF(type, handle) ((struct type *)(void *)(handle))

/* For any call that the provider lacks. Tables of calls may hold no NULL. */
#define UNSUPPORTED ((void *)refuse_call)
#define CLOSED_BY(function)                                                                        \
    .size = sizeof(struct fi_ops), .close = (function), .ops_open = UNSUPPORTED,                   \
    .tostr = UNSUPPORTED, .ops_set = UNSUPPORTED

/* A call of the fast path, into which all else is inlined but for what is OUT_OF_LINE. */
#define FLATTENED __attribute__((flatten))
#define OUT_OF_LINE __attribute__((noinline))

#define WARN(...) FI_WARN(&provider, FI_LOG_CORE, __VA_ARGS__)

struct parameters {
    const char *scheme; /* Empty for the best transport. */
    const char *interface;
    const char *key_file;
    uint64_t timeout_ns;
    uint64_t peer_timeout_ns;
    uint32_t format; /* FI_SOCKADDR_IN or FI_SOCKADDR_IN6. */
    uint32_t host;   /* Differs between hosts, and between network namespaces. */
    bool reaches_other_hosts;
};

extern struct fi_provider provider;

/* Logs what is wrong, if it fails. With any other format than the two, the interface decides. */
bool parameters_read(struct parameters *parameters, uint32_t format);
/* Says on standard error, once, what a job on several hosts needs. libfabric's log is off by
 * default. */
void explain_loopback(const char *trouble);

ssize_t refuse_call(void);
/* The positive libfabric error for a failure. */
int error_of(qs_status status);
/* Logs the library's latest refusal, and gives the negative libfabric error. */
int report_refusal(qs_status status);
/* As the strerror calls do: copies the text to the buffer if there is one, and returns it. */
const char *give_text(const char *text, char *buffer, size_t size);

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **result);
/* Adds the directions that the capabilities imply. None at all stands for everything. */
uint64_t capabilities_complete(uint64_t capabilities);
int fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **result, void *context);

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

#endif
