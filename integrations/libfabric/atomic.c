/* Turns libfabric's atomic operations into the library's. access.c then runs them. */
#include "atomic.h"

#define ATOMIC_FLAGS (TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | SILENT)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static const qs_atomic_type types[] = {
    [FI_INT8] = QS_INT8,   [FI_UINT8] = QS_UINT8,   [FI_INT16] = QS_INT16, [FI_UINT16] = QS_UINT16,
    [FI_INT32] = QS_INT32, [FI_UINT32] = QS_UINT32, [FI_INT64] = QS_INT64, [FI_UINT64] = QS_UINT64,
    [FI_FLOAT] = QS_FLOAT, [FI_DOUBLE] = QS_DOUBLE,
};

static const qs_atomic_function functions[] = {
    [FI_MIN] = QS_ATOMIC_MIN,
    [FI_MAX] = QS_ATOMIC_MAX,
    [FI_SUM] = QS_ATOMIC_SUM,
    [FI_PROD] = QS_ATOMIC_PRODUCT,
    [FI_LOR] = QS_ATOMIC_LOGICAL_OR,
    [FI_LAND] = QS_ATOMIC_LOGICAL_AND,
    [FI_BOR] = QS_ATOMIC_OR,
    [FI_BAND] = QS_ATOMIC_AND,
    [FI_LXOR] = QS_ATOMIC_LOGICAL_XOR,
    [FI_BXOR] = QS_ATOMIC_XOR,
    [FI_ATOMIC_READ] = QS_ATOMIC_LOAD,
    [FI_ATOMIC_WRITE] = QS_ATOMIC_STORE,
    [FI_CSWAP] = QS_ATOMIC_STORE_IF_EQUAL,
    [FI_CSWAP_NE] = QS_ATOMIC_STORE_IF_UNEQUAL,
    [FI_CSWAP_LE] = QS_ATOMIC_STORE_IF_LESS_OR_EQUAL,
    [FI_CSWAP_LT] = QS_ATOMIC_STORE_IF_LESS,
    [FI_CSWAP_GE] = QS_ATOMIC_STORE_IF_GREATER_OR_EQUAL,
    [FI_CSWAP_GT] = QS_ATOMIC_STORE_IF_GREATER,
    [FI_MSWAP] = QS_ATOMIC_STORE_BITS,
};

size_t atomic_element_bytes(enum atomic_form form, enum fi_datatype type, enum fi_op function)
{
    if ((size_t)type >= COUNT_OF(types) || (size_t)function >= COUNT_OF(functions) ||
        (function >= FI_CSWAP) != (form == FORM_COMPARE) ||
        (function == FI_ATOMIC_READ && form != FORM_FETCH))
        return 0;
    return qs_atomic_size(functions[function], types[type]);
}

/* One of an operation's lists, in bytes. It is empty if the operation has no such list. */
struct byte_list {
    qs_range ranges[MAX_IOV];
    size_t count;
    size_t size;
};

struct byte_lists {
    struct byte_list operand;
    struct byte_list compare;
    struct byte_list result;
};

static int measure(struct element_list list, size_t element_bytes, struct byte_list *bytes)
{
    if (list.count > MAX_IOV || (list.count > 0 && !list.parts))
        return -FI_EINVAL;
    for (const struct fi_ioc *part = list.parts; bytes->count < list.count; part++) {
        if (part->count > (MAX_ATOMIC_BYTES - bytes->size) / element_bytes)
            return -FI_EMSGSIZE;
        if (part->count > 0 && !part->addr)
            return -FI_EINVAL;
        bytes->ranges[bytes->count++] = (qs_range){part->addr, part->count * element_bytes};
        bytes->size += part->count * element_bytes;
    }
    return 0;
}

/* The operand says how long the operation is, unless it has none. */
static int measure_all(const struct atomic_transfer *atomic, size_t element_bytes,
                       struct byte_lists *lists, size_t *size)
{
    bool has_operand = atomic->function != FI_ATOMIC_READ;
    int error = has_operand ? measure(atomic->operand, element_bytes, &lists->operand) : 0;

    if (!error)
        error = measure(atomic->compare, element_bytes, &lists->compare);
    if (!error)
        error = measure(atomic->result, element_bytes, &lists->result);
    if (error)
        return error;
    *size = has_operand ? lists->operand.size : lists->result.size;
    if ((atomic->form == FORM_COMPARE && lists->compare.size < *size) ||
        (atomic->form != FORM_UPDATE && lists->result.size < *size) ||
        *size / element_bytes > atomic->transfer.remote.len)
        return -FI_EINVAL;
    return (atomic->transfer.flags & FI_INJECT) && *size > MAX_INJECT_BYTES ? -FI_EMSGSIZE : 0;
}

static bool are_host_memory(const struct endpoint *endpoint, const struct byte_lists *lists)
{
    return ranges_are_host(endpoint, lists->operand.ranges, lists->operand.count) &&
           ranges_are_host(endpoint, lists->compare.ranges, lists->compare.count) &&
           ranges_are_host(endpoint, lists->result.ranges, lists->result.count);
}

/* The library takes each list in one piece, and uses it until the end. Otherwise it gets copies. */
static int place_lists(struct request *request, const struct byte_lists *lists, size_t size)
{
    struct outgoing *outgoing = &request->outgoing;
    qs_atomic_arguments *arguments = &outgoing->atomic;

    arguments->operand = lists->operand.ranges[0].address;
    arguments->compare = lists->compare.ranges[0].address;
    arguments->result = lists->result.ranges[0].address;
    outgoing->count = 0;
    if (!(outgoing->flags & FI_INJECT) && lists->operand.count <= 1 && lists->compare.count <= 1 &&
        lists->result.count <= 1)
        return 0;
    char *room = request_make_room(request, 3 * size);
    if (!room)
        return -FI_EAGAIN;
    if (lists->operand.count > 0)
        arguments->operand = ranges_gather(room, size, lists->operand.ranges, lists->operand.count);
    if (lists->compare.count > 0)
        arguments->compare =
            ranges_gather(room + size, size, lists->compare.ranges, lists->compare.count);
    if (lists->result.count > 1) {
        arguments->result = room + 2 * size;
        outgoing->count = lists->result.count;
        memcpy(outgoing->ranges, lists->result.ranges, sizeof(outgoing->ranges));
    }
    return 0;
}

void atomic_deliver(const struct request *request)
{
    const struct outgoing *outgoing = &request->outgoing;
    size_t done = 0;

    for (size_t i = 0; i < outgoing->count; i++) {
        size_t size = smaller(outgoing->ranges[i].size, request->entry.len - done);

        if (size > 0)
            memcpy(outgoing->ranges[i].address, (char *)outgoing->atomic.result + done, size);
        done += size;
    }
}

static int submit(struct endpoint *endpoint, const struct transfer *transfer)
{
    const struct atomic_transfer *atomic = (const struct atomic_transfer *)transfer;
    size_t element_bytes = atomic_element_bytes(atomic->form, atomic->type, atomic->function);
    struct outgoing outgoing = outgoing_of(transfer, KIND_ATOMIC);
    struct byte_lists lists = {0};
    bool fetches = atomic->form != FORM_UPDATE;
    size_t size = 0;

    if (element_bytes == 0)
        return -FI_EOPNOTSUPP;
    int error = transfer_check(endpoint, &endpoint->transmit, transfer, outgoing.ranges, &size);
    if (!error)
        error = measure_all(atomic, element_bytes, &lists, &size);
    if (!error && !are_host_memory(endpoint, &lists))
        error = -FI_EINVAL;
    if (!error)
        error = contact_find(endpoint, transfer->address, &outgoing.target);
    if (error)
        return error;
    struct request *request = request_begin(endpoint, &endpoint->transmit, transfer,
                                            FI_ATOMIC | (fetches ? FI_READ : FI_WRITE));
    if (!request)
        return -FI_EAGAIN;
    outgoing.atomic = QS_ATOMIC(.function = functions[atomic->function],
                                .type = types[atomic->type], .count = size / element_bytes);
    request->counter = endpoint->counters[fetches ? COUNT_READ : COUNT_WRITE];
    request->entry.len = size;
    request->outgoing = outgoing;
    error = place_lists(request, &lists, size);
    return error ? request_refuse(request, error) : order_submit(request);
}

ssize_t atomic_start(struct fid_ep *handle, const struct atomic_transfer *atomic)
{
    if (atomic->transfer.flags & ~ATOMIC_FLAGS)
        return -FI_EBADFLAGS;
    return transfer_start(handle, &atomic->transfer, submit);
}
