/* A server's methods, their limits, and the counts of their calls. */
#include "base/sized.h"
#include "services/rpc/server.h"

#include <stdlib.h>

#define MAX_METHODS 4096

/* The name is padded to whole words. */
static uint64_t name_hash(const uint8_t *name, uint32_t size)
{
    uint64_t hash = 0;

    for (uint32_t offset = 0; offset < size; offset += 8)
        hash = hash * UINT64_C(0x100000001b3) ^ wire_load(name + offset);
    return hash;
}

static struct method *find(const qs_server *server, const uint8_t *name, uint32_t size)
{
    struct map_entry *first = map_first(&server->methods.by_name, name_hash(name, size), size);

    for (struct map_entry *entry = first; entry; entry = map_next(first, entry)) {
        struct method *method = CONTAINER_OF(entry, struct method, entry);

        /* A name of one word is its own hash. */
        if (size <= 8 || memcmp(method->name, name, size) == 0)
            return method;
    }
    return NULL;
}

qs_status method_check(struct request *request, struct failure *failure)
{
    const struct request_head *head = &request->head;
    const uint8_t *name = request->bytes + RPC_HEAD_BYTES;
    struct method *method = find(request->server, name, head->name_size);

    if (UNLIKELY(!method || !method->handler))
        return FAIL_INTO(
            failure, QS_NO_METHOD,
            "the server has no method named '%.*s'; check the name and the server's version",
            (int)head->name_size, name);
    request->method = method;
    bool is_body = head->body_size > method->options.max_body_bytes;
    if (UNLIKELY(is_body || head->attachment_size > method->options.max_attachment_bytes))
        return FAIL_INTO(failure, QS_TOO_BIG,
                         "the %s has %llu bytes, and method '%.*s' takes at most %llu; send less",
                         is_body ? "request" : "attachment",
                         (unsigned long long)(is_body ? head->body_size : head->attachment_size),
                         (int)head->name_size, name,
                         (unsigned long long)(is_body ? method->options.max_body_bytes
                                                      : method->options.max_attachment_bytes));
    return QS_OK;
}

static qs_status read_options(const qs_server *server, const qs_method_options *given,
                              qs_method_options *options)
{
    if (sized_read(options, sizeof(*options), given, "qs_method_options") != QS_OK)
        return QS_INVALID;
    if (options->flags & ~(uint32_t)QS_LAZY_ATTACHMENT)
        return FAIL(QS_INVALID, "a method does not take the flags 0x%x; clear them",
                    options->flags);
    if (options->max_body_bytes > QS_MAX_BODY_BYTES)
        return FAIL(QS_INVALID, "max_body_bytes is at most %d; lower it", QS_MAX_BODY_BYTES);
    if (!(options->flags & QS_LAZY_ATTACHMENT) &&
        options->max_attachment_bytes > server->options.max_bytes)
        return FAIL(QS_INVALID, "max_attachment_bytes is over the server's max_bytes; raise that, "
                                "or use QS_LAZY_ATTACHMENT");
    if (options->max_body_bytes == 0)
        options->max_body_bytes = QS_MAX_BODY_BYTES;
    if (options->max_attachment_bytes == 0)
        options->max_attachment_bytes = server->options.max_bytes;
    return QS_OK;
}

static qs_status add(qs_server *server, const uint8_t *name, uint32_t size, struct method **added)
{
    if (server->methods.count == MAX_METHODS)
        return FAIL(QS_TOO_BIG, "a server has at most %d names; use fewer", MAX_METHODS);
    struct method *method = calloc(1, sizeof(*method));
    if (!method)
        return fail_with(QS_NO_RESOURCES);
    memcpy(method->name, name, size);
    map_add(&server->methods.by_name, &method->entry, name_hash(name, size), size);
    method->next = server->methods.all;
    server->methods.all = *added = method;
    server->methods.count++;
    return QS_OK;
}

qs_status qs_server_method(qs_server *server, const char *name, qs_handler handler,
                           const qs_method_options *options)
{
    uint8_t padded[QS_MAX_METHOD_BYTES] = {0};
    qs_method_options full;
    uint32_t size = 0;
    qs_status status = server ? method_name_measure(name, &size) : fail_null("the server");

    if (status == QS_OK)
        status = read_options(server, options, &full);
    if (status != QS_OK)
        return status;
    memcpy(padded, name, size);
    struct method *method = find(server, padded, size);
    if (!method && handler)
        status = add(server, padded, size, &method);
    if (method) {
        method->handler = handler;
        method->options = full;
    }
    return status;
}

void methods_free(qs_server *server)
{
    while (server->methods.all) {
        struct method *method = server->methods.all;

        server->methods.all = method->next;
        free(method);
    }
    map_destroy(&server->methods.by_name);
}

void method_count_end(const struct request *request)
{
    struct method *method = request->method;

    if (!method)
        return;
    method->outcomes[-(request->failure != QS_OK ? request->failure : request->ending)]++;
    if (UNLIKELY(request->began_ns != 0))
        time_histogram_add(&method->times, qs_now_ns() - request->began_ns);
}
