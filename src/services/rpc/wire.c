#include "services/rpc/wire.h"

#define SIZE_MASK 0xffffff

void request_head_encode(const struct request_head *head, uint8_t *bytes)
{
    wire_store(bytes, RPC_VERSION | head->name_size << 8 | (uint64_t)head->body_size << 16 |
                          (uint64_t)head->response_capacity << 40);
    wire_store(bytes + 8, head->attachment_size);
    wire_store(bytes + 16, head->reply_attachment_capacity);
}

qs_status request_head_decode(const uint8_t *bytes, size_t size, struct request_head *head,
                              struct failure *failure)
{
    if (UNLIKELY(size < RPC_HEAD_BYTES || bytes[0] != RPC_VERSION))
        return FAIL_INTO(failure, QS_INCOMPATIBLE,
                         "the server takes only calls of version %d; upgrade the older side",
                         RPC_VERSION);
    uint64_t first = wire_load(bytes);
    *head = (struct request_head){.name_size = bytes[1],
                                  .body_size = first >> 16 & SIZE_MASK,
                                  .response_capacity = (uint32_t)(first >> 40),
                                  .attachment_size = wire_load(bytes + 8),
                                  .reply_attachment_capacity = wire_load(bytes + 16)};
    if (UNLIKELY(
            head->name_size == 0 || head->name_size > QS_MAX_METHOD_BYTES ||
            head->body_size > QS_MAX_BODY_BYTES || head->response_capacity > QS_MAX_BODY_BYTES ||
            head->attachment_size > QS_MAX_SIZE || head->reply_attachment_capacity > QS_MAX_SIZE ||
            size < request_size(head) || size > request_size(head) + RPC_TRAILER_BYTES))
        return FAIL_INTO(failure, QS_BROKEN, "the request is malformed; make calls with qs_call()");
    return QS_OK;
}

qs_status method_name_measure(const char *name, uint32_t *size)
{
    uint32_t length = 0;

    while (name && length < QS_MAX_METHOD_BYTES && name[length] >= ' ' && name[length] <= '~')
        length++;
    if (UNLIKELY(length == 0 || name[length] != '\0'))
        return FAIL(QS_INVALID, "a method's name is 1 to %d bytes of printable ASCII; check it",
                    QS_MAX_METHOD_BYTES);
    *size = length;
    return QS_OK;
}
