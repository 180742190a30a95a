/* libfabric's many forms of an atomic operation, turned into one. */
#include "atomic.h"

#define ONE_PART(address, count)                                                                   \
    ((struct element_list){&(struct fi_ioc){(void *)(address), (count)}, 1})
#define TARGET(peer, remote_address, key, user, transfer_flags)                                    \
    .transfer = {.address = (peer),                                                                \
                 .remote = {(remote_address), SIZE_MAX, (key)},                                    \
                 .context = (user),                                                                \
                 .flags = (transfer_flags)}

static uint64_t usual_flags(struct fid_ep *endpoint)
{
    return OBJECT_OF(endpoint, endpoint)->transmit.flags;
}

static ssize_t start_described(struct fid_ep *endpoint, const struct fi_msg_atomic *message,
                               uint64_t flags, struct atomic_transfer atomic)
{
    if (message->rma_iov_count != 1)
        return -FI_EINVAL;
    atomic.transfer = (struct transfer){
        .address = message->addr,
        .remote = {message->rma_iov->addr, message->rma_iov->count, message->rma_iov->key},
        .context = message->context,
        .flags = flags,
        .data = message->data};
    atomic.type = message->datatype;
    atomic.function = message->op;
    atomic.operand = (struct element_list){message->msg_iov, message->iov_count};
    return atomic_start(endpoint, &atomic);
}

static ssize_t update_parts(struct fid_ep *endpoint, const struct fi_ioc *operand,
                            void **descriptors, size_t count, fi_addr_t peer, uint64_t address,
                            uint64_t key, enum fi_datatype type, enum fi_op function, void *context)
{
    return atomic_start(endpoint, &(struct atomic_transfer){
                                      TARGET(peer, address, key, context, usual_flags(endpoint)),
                                      FORM_UPDATE,
                                      type,
                                      function,
                                      {operand, count}});
}

static ssize_t update(struct fid_ep *endpoint, const void *operand, size_t count, void *descriptor,
                      fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                      enum fi_op function, void *context)
{
    return update_parts(endpoint, &(struct fi_ioc){(void *)operand, count}, NULL, 1, peer, address,
                        key, type, function, context);
}

static ssize_t update_described(struct fid_ep *endpoint, const struct fi_msg_atomic *message,
                                uint64_t flags)
{
    return start_described(endpoint, message, flags, (struct atomic_transfer){.form = FORM_UPDATE});
}

static ssize_t inject(struct fid_ep *endpoint, const void *operand, size_t count, fi_addr_t peer,
                      uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op function)
{
    return atomic_start(
        endpoint, &(struct atomic_transfer){TARGET(peer, address, key, NULL, FI_INJECT | SILENT),
                                            FORM_UPDATE, type, function, ONE_PART(operand, count)});
}

static ssize_t fetch_parts(struct fid_ep *endpoint, const struct fi_ioc *operand,
                           void **descriptors, size_t count, struct fi_ioc *result,
                           void **result_descriptors, size_t result_count, fi_addr_t peer,
                           uint64_t address, uint64_t key, enum fi_datatype type,
                           enum fi_op function, void *context)
{
    return atomic_start(endpoint, &(struct atomic_transfer){
                                      TARGET(peer, address, key, context, usual_flags(endpoint)),
                                      FORM_FETCH,
                                      type,
                                      function,
                                      {operand, count},
                                      .result = {result, result_count}});
}

static ssize_t fetch(struct fid_ep *endpoint, const void *operand, size_t count, void *descriptor,
                     void *result, void *result_descriptor, fi_addr_t peer, uint64_t address,
                     uint64_t key, enum fi_datatype type, enum fi_op function, void *context)
{
    return fetch_parts(endpoint, &(struct fi_ioc){(void *)operand, count}, NULL, 1,
                       &(struct fi_ioc){result, count}, NULL, 1, peer, address, key, type, function,
                       context);
}

static ssize_t fetch_described(struct fid_ep *endpoint, const struct fi_msg_atomic *message,
                               struct fi_ioc *result, void **result_descriptors,
                               size_t result_count, uint64_t flags)
{
    return start_described(
        endpoint, message, flags,
        (struct atomic_transfer){.form = FORM_FETCH, .result = {result, result_count}});
}

static ssize_t compare_parts(struct fid_ep *endpoint, const struct fi_ioc *operand,
                             void **descriptors, size_t count, const struct fi_ioc *expected,
                             void **expected_descriptors, size_t expected_count,
                             struct fi_ioc *result, void **result_descriptors, size_t result_count,
                             fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                             enum fi_op function, void *context)
{
    return atomic_start(endpoint, &(struct atomic_transfer){
                                      TARGET(peer, address, key, context, usual_flags(endpoint)),
                                      FORM_COMPARE,
                                      type,
                                      function,
                                      {operand, count},
                                      {expected, expected_count},
                                      {result, result_count}});
}

static ssize_t compare(struct fid_ep *endpoint, const void *operand, size_t count, void *descriptor,
                       const void *expected, void *expected_descriptor, void *result,
                       void *result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
                       enum fi_datatype type, enum fi_op function, void *context)
{
    return compare_parts(endpoint, &(struct fi_ioc){(void *)operand, count}, NULL, 1,
                         &(struct fi_ioc){(void *)expected, count}, NULL, 1,
                         &(struct fi_ioc){result, count}, NULL, 1, peer, address, key, type,
                         function, context);
}

static ssize_t compare_described(struct fid_ep *endpoint, const struct fi_msg_atomic *message,
                                 const struct fi_ioc *expected, void **expected_descriptors,
                                 size_t expected_count, struct fi_ioc *result,
                                 void **result_descriptors, size_t result_count, uint64_t flags)
{
    return start_described(endpoint, message, flags,
                           (struct atomic_transfer){.form = FORM_COMPARE,
                                                    .compare = {expected, expected_count},
                                                    .result = {result, result_count}});
}

static int find_limit(enum atomic_form form, enum fi_datatype type, enum fi_op function,
                      size_t *count)
{
    size_t element_bytes = atomic_element_bytes(form, type, function);

    if (element_bytes == 0)
        return -FI_EOPNOTSUPP;
    if (count)
        *count = MAX_ATOMIC_BYTES / element_bytes;
    return 0;
}

static int update_limit(struct fid_ep *endpoint, enum fi_datatype type, enum fi_op function,
                        size_t *count)
{
    return find_limit(FORM_UPDATE, type, function, count);
}

static int fetch_limit(struct fid_ep *endpoint, enum fi_datatype type, enum fi_op function,
                       size_t *count)
{
    return find_limit(FORM_FETCH, type, function, count);
}

static int compare_limit(struct fid_ep *endpoint, enum fi_datatype type, enum fi_op function,
                         size_t *count)
{
    return find_limit(FORM_COMPARE, type, function, count);
}

int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op function,
                 struct fi_atomic_attr *attributes, uint64_t flags)
{
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return flags & (FI_TAGGED | FI_HMEM) ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    enum atomic_form form = !flags                     ? FORM_UPDATE
                            : flags == FI_FETCH_ATOMIC ? FORM_FETCH
                                                       : FORM_COMPARE;
    if (attributes)
        attributes->size = atomic_element_bytes(form, type, function);
    return find_limit(form, type, function, attributes ? &attributes->count : NULL);
}

struct fi_ops_atomic atomic_calls = {
    .size = sizeof(atomic_calls),
    .write = update,
    .writev = update_parts,
    .writemsg = update_described,
    .inject = inject,
    .readwrite = fetch,
    .readwritev = fetch_parts,
    .readwritemsg = fetch_described,
    .compwrite = compare,
    .compwritev = compare_parts,
    .compwritemsg = compare_described,
    .writevalid = update_limit,
    .readwritevalid = fetch_limit,
    .compwritevalid = compare_limit,
};
