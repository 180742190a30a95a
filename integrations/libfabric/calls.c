/* libfabric's many forms of each transfer, turned into one. */
#include "objects.h"

#define INJECTED (FI_INJECT | SILENT)
#define RANGES(ranges, range_count) .iov = (ranges), .count = (range_count)
#define REMOTE(address, key) .remote = {(address), SIZE_MAX, (key)}
#define ONE_BUFFER(buffer, size) RANGES((&(struct iovec){(void *)(buffer), (size)}), 1)
#define FROM_MESSAGE(message)                                                                      \
    .iov = (message)->msg_iov, .count = (message)->iov_count, .address = (message)->addr,          \
    .context = (message)->context, .data = (message)->data

static uint64_t transmit_flags(struct fid_ep *endpoint)
{
    return OBJECT_OF(endpoint, endpoint)->transmit.flags;
}

static uint64_t receive_flags(struct fid_ep *endpoint)
{
    return OBJECT_OF(endpoint, endpoint)->receive.flags;
}

static ssize_t message_receive(struct fid_ep *endpoint, void *buffer, size_t size, void *descriptor,
                               fi_addr_t address, void *context)
{
    return receive_start(endpoint, &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                                      .context = context, .kind = FI_MSG,
                                                      .flags = receive_flags(endpoint)});
}

static ssize_t message_receive_ranges(struct fid_ep *endpoint, const struct iovec *iov,
                                      void **descriptors, size_t count, fi_addr_t address,
                                      void *context)
{
    return receive_start(endpoint, &(struct transfer){RANGES(iov, count), .address = address,
                                                      .context = context, .kind = FI_MSG,
                                                      .flags = receive_flags(endpoint)});
}

static ssize_t message_receive_described(struct fid_ep *endpoint, const struct fi_msg *message,
                                         uint64_t flags)
{
    return receive_start(endpoint,
                         &(struct transfer){FROM_MESSAGE(message), .kind = FI_MSG, .flags = flags});
}

static ssize_t message_send(struct fid_ep *endpoint, const void *buffer, size_t size,
                            void *descriptor, fi_addr_t address, void *context)
{
    return send_start(endpoint, &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                                   .context = context, .kind = FI_MSG,
                                                   .flags = transmit_flags(endpoint)});
}

static ssize_t message_send_ranges(struct fid_ep *endpoint, const struct iovec *iov,
                                   void **descriptors, size_t count, fi_addr_t address,
                                   void *context)
{
    return send_start(endpoint,
                      &(struct transfer){RANGES(iov, count), .address = address, .context = context,
                                         .kind = FI_MSG, .flags = transmit_flags(endpoint)});
}

static ssize_t message_send_described(struct fid_ep *endpoint, const struct fi_msg *message,
                                      uint64_t flags)
{
    return send_start(endpoint,
                      &(struct transfer){FROM_MESSAGE(message), .kind = FI_MSG, .flags = flags});
}

static ssize_t message_inject(struct fid_ep *endpoint, const void *buffer, size_t size,
                              fi_addr_t address)
{
    return send_start(endpoint, &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                                   .kind = FI_MSG, .flags = INJECTED});
}

static ssize_t message_send_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                                 void *descriptor, uint64_t data, fi_addr_t address, void *context)
{
    return send_start(endpoint,
                      &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                         .context = context, .data = data, .kind = FI_MSG,
                                         .flags = transmit_flags(endpoint) | FI_REMOTE_CQ_DATA});
}

static ssize_t message_inject_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                                   uint64_t data, fi_addr_t address)
{
    return send_start(endpoint,
                      &(struct transfer){ONE_BUFFER(buffer, size), .address = address, .data = data,
                                         .kind = FI_MSG, .flags = INJECTED | FI_REMOTE_CQ_DATA});
}

struct fi_ops_msg message_calls = {
    .size = sizeof(message_calls),
    .recv = message_receive,
    .recvv = message_receive_ranges,
    .recvmsg = message_receive_described,
    .send = message_send,
    .sendv = message_send_ranges,
    .sendmsg = message_send_described,
    .inject = message_inject,
    .senddata = message_send_data,
    .injectdata = message_inject_data,
};

static FLATTENED ssize_t tagged_receive(struct fid_ep *endpoint, void *buffer, size_t size,
                                        void *descriptor, fi_addr_t address, uint64_t tag,
                                        uint64_t ignore, void *context)
{
    return receive_start(endpoint,
                         &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                            .context = context, .tag = tag, .ignore = ignore,
                                            .kind = FI_TAGGED,
                                            .flags = receive_flags(endpoint) & ~FI_MULTI_RECV});
}

static ssize_t tagged_receive_ranges(struct fid_ep *endpoint, const struct iovec *iov,
                                     void **descriptors, size_t count, fi_addr_t address,
                                     uint64_t tag, uint64_t ignore, void *context)
{
    return receive_start(
        endpoint, &(struct transfer){RANGES(iov, count), .address = address, .context = context,
                                     .tag = tag, .ignore = ignore, .kind = FI_TAGGED,
                                     .flags = receive_flags(endpoint) & ~FI_MULTI_RECV});
}

static ssize_t tagged_receive_described(struct fid_ep *endpoint,
                                        const struct fi_msg_tagged *message, uint64_t flags)
{
    return receive_start(endpoint, &(struct transfer){FROM_MESSAGE(message), .tag = message->tag,
                                                      .ignore = message->ignore, .kind = FI_TAGGED,
                                                      .flags = flags});
}

static ssize_t tagged_send(struct fid_ep *endpoint, const void *buffer, size_t size,
                           void *descriptor, fi_addr_t address, uint64_t tag, void *context)
{
    return send_start(endpoint,
                      &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                         .context = context, .tag = tag, .kind = FI_TAGGED,
                                         .flags = transmit_flags(endpoint)});
}

static ssize_t tagged_send_ranges(struct fid_ep *endpoint, const struct iovec *iov,
                                  void **descriptors, size_t count, fi_addr_t address, uint64_t tag,
                                  void *context)
{
    return send_start(endpoint,
                      &(struct transfer){RANGES(iov, count), .address = address, .context = context,
                                         .tag = tag, .kind = FI_TAGGED,
                                         .flags = transmit_flags(endpoint)});
}

static ssize_t tagged_send_described(struct fid_ep *endpoint, const struct fi_msg_tagged *message,
                                     uint64_t flags)
{
    return send_start(endpoint, &(struct transfer){FROM_MESSAGE(message), .tag = message->tag,
                                                   .kind = FI_TAGGED, .flags = flags});
}

static FLATTENED ssize_t tagged_inject(struct fid_ep *endpoint, const void *buffer, size_t size,
                                       fi_addr_t address, uint64_t tag)
{
    return send_start(endpoint,
                      &(struct transfer){ONE_BUFFER(buffer, size), .address = address, .tag = tag,
                                         .kind = FI_TAGGED, .flags = INJECTED});
}

static ssize_t tagged_send_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                                void *descriptor, uint64_t data, fi_addr_t address, uint64_t tag,
                                void *context)
{
    return send_start(endpoint, &(struct transfer){
                                    ONE_BUFFER(buffer, size), .address = address,
                                    .context = context, .data = data, .tag = tag, .kind = FI_TAGGED,
                                    .flags = transmit_flags(endpoint) | FI_REMOTE_CQ_DATA});
}

static FLATTENED ssize_t tagged_inject_data(struct fid_ep *endpoint, const void *buffer,
                                            size_t size, uint64_t data, fi_addr_t address,
                                            uint64_t tag)
{
    return send_start(endpoint, &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                                   .data = data, .tag = tag, .kind = FI_TAGGED,
                                                   .flags = INJECTED | FI_REMOTE_CQ_DATA});
}

struct fi_ops_tagged tagged_calls = {
    .size = sizeof(tagged_calls),
    .recv = tagged_receive,
    .recvv = tagged_receive_ranges,
    .recvmsg = tagged_receive_described,
    .send = tagged_send,
    .sendv = tagged_send_ranges,
    .sendmsg = tagged_send_described,
    .inject = tagged_inject,
    .senddata = tagged_send_data,
    .injectdata = tagged_inject_data,
};

static ssize_t access_described(struct fid_ep *endpoint, const struct fi_msg_rma *message,
                                uint64_t kind, uint64_t flags)
{
    if (message->rma_iov_count != 1)
        return -FI_EINVAL;
    return access_start(endpoint,
                        &(struct transfer){FROM_MESSAGE(message), .remote = *message->rma_iov,
                                           .kind = kind, .flags = flags});
}

static ssize_t read_buffer(struct fid_ep *endpoint, void *buffer, size_t size, void *descriptor,
                           fi_addr_t address, uint64_t remote_address, uint64_t key, void *context)
{
    return access_start(endpoint,
                        &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                           .context = context, REMOTE(remote_address, key),
                                           .kind = FI_READ,
                                           .flags = transmit_flags(endpoint) & ~FI_INJECT});
}

static ssize_t read_ranges(struct fid_ep *endpoint, const struct iovec *iov, void **descriptors,
                           size_t count, fi_addr_t address, uint64_t remote_address, uint64_t key,
                           void *context)
{
    return access_start(
        endpoint, &(struct transfer){RANGES(iov, count), .address = address, .context = context,
                                     REMOTE(remote_address, key), .kind = FI_READ,
                                     .flags = transmit_flags(endpoint) & ~FI_INJECT});
}

static ssize_t read_described(struct fid_ep *endpoint, const struct fi_msg_rma *message,
                              uint64_t flags)
{
    return access_described(endpoint, message, FI_READ, flags);
}

static ssize_t write_buffer(struct fid_ep *endpoint, const void *buffer, size_t size,
                            void *descriptor, fi_addr_t address, uint64_t remote_address,
                            uint64_t key, void *context)
{
    return access_start(endpoint,
                        &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                           .context = context, REMOTE(remote_address, key),
                                           .kind = FI_WRITE, .flags = transmit_flags(endpoint)});
}

static ssize_t write_ranges(struct fid_ep *endpoint, const struct iovec *iov, void **descriptors,
                            size_t count, fi_addr_t address, uint64_t remote_address, uint64_t key,
                            void *context)
{
    return access_start(endpoint,
                        &(struct transfer){RANGES(iov, count), .address = address,
                                           .context = context, REMOTE(remote_address, key),
                                           .kind = FI_WRITE, .flags = transmit_flags(endpoint)});
}

static ssize_t write_described(struct fid_ep *endpoint, const struct fi_msg_rma *message,
                               uint64_t flags)
{
    return access_described(endpoint, message, FI_WRITE, flags);
}

static ssize_t write_inject(struct fid_ep *endpoint, const void *buffer, size_t size,
                            fi_addr_t address, uint64_t remote_address, uint64_t key)
{
    return access_start(endpoint, &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                                     REMOTE(remote_address, key), .kind = FI_WRITE,
                                                     .flags = INJECTED});
}

static ssize_t write_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                          void *descriptor, uint64_t data, fi_addr_t address,
                          uint64_t remote_address, uint64_t key, void *context)
{
    return access_start(endpoint,
                        &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                           .context = context, .data = data,
                                           REMOTE(remote_address, key), .kind = FI_WRITE,
                                           .flags = transmit_flags(endpoint) | FI_REMOTE_CQ_DATA});
}

static ssize_t write_inject_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                                 uint64_t data, fi_addr_t address, uint64_t remote_address,
                                 uint64_t key)
{
    return access_start(endpoint, &(struct transfer){ONE_BUFFER(buffer, size), .address = address,
                                                     .data = data, REMOTE(remote_address, key),
                                                     .kind = FI_WRITE,
                                                     .flags = INJECTED | FI_REMOTE_CQ_DATA});
}

struct fi_ops_rma access_calls = {
    .size = sizeof(access_calls),
    .read = read_buffer,
    .readv = read_ranges,
    .readmsg = read_described,
    .write = write_buffer,
    .writev = write_ranges,
    .writemsg = write_described,
    .inject = write_inject,
    .writedata = write_data,
    .injectdata = write_inject_data,
};
