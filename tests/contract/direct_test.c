/* Reads that need no help from their owner: how many grants get them, and what a late one leaves.
 */
#include "contract.h"

/* More than fit in a cache of keys that is sized for a handful of transfers. */
#define MANY_GRANTS 3000
#define BLOCK_BYTES 64

static bool reads_directly(void)
{
    return variant.transport != QS_TRANSPORT_TCP &&
           !(variant.uses_gpu && variant.transport == QS_TRANSPORT_SHM) &&
           !(variant.worker_flags & (QS_NO_POOL_MAPPING | QS_NO_PROCESS_READ));
}

static qs_op grants[MANY_GRANTS];

static void ignore_completion(qs_worker *caller, const qs_event *event)
{
    (void)caller;
    (void)event;
}

/* The grants travel in one message. */
static void grant_many_step(void *argument)
{
    static uint8_t bytes[MANY_GRANTS][QS_GRANT_BYTES];
    const struct buffer *blocks = argument;
    size_t count = blocks->size / BLOCK_BYTES;
    qs_op send;

    for (size_t i = 0; i < count; i++) {
        qs_range block = {blocks->address + i * BLOCK_BYTES, BLOCK_BYTES};

        assert_status(qs_grant(worker, i % 2 ? partner : QS_ANY_PEER, &block, 1, QS_ACCESS_READ,
                               &QS_OP_OPTIONS(.callback = ignore_completion), &grants[i]),
                      QS_OK);
        assert_status(qs_grant_export(worker, grants[i], bytes[i]), QS_OK);
    }
    assert_status(qs_send(worker, partner, 0, bytes, count * QS_GRANT_BYTES, NULL, &send), QS_OK);
    assert_status(qs_await(worker, send, NULL), QS_OK);
}

static void revoke_many_step(void *argument)
{
    for (size_t i = 0; i < ((const struct buffer *)argument)->size / BLOCK_BYTES; i++) {
        assert_status(qs_revoke(worker, grants[i]), QS_OK);
    }
    await_stat(self, operations, 0, 0);
}

static uint8_t received_grants[MANY_GRANTS][QS_GRANT_BYTES];

static void receive_many_step(void *unused)
{
    qs_op op;

    (void)unused;
    assert_status(qs_recv(worker, partner, 0, received_grants, sizeof received_grants, NULL, &op),
                  QS_OK);
    assert_status(qs_await(worker, op, NULL), QS_OK);
}

static void read_many_step(void *argument)
{
    static qs_remote remotes[MANY_GRANTS];
    static qs_piece pieces[MANY_GRANTS];
    const struct buffer *blocks = argument;
    size_t count = blocks->size / BLOCK_BYTES;
    qs_op op;

    for (size_t i = 0; i < count; i++) {
        assert_status(qs_grant_import(received_grants[i], QS_GRANT_BYTES, &remotes[i]), QS_OK);
        pieces[i] = (qs_piece){&remotes[i], 0, blocks->address + i * BLOCK_BYTES, BLOCK_BYTES};
    }
    assert_status(
        qs_readv(worker, partner, pieces, count, &QS_OP_OPTIONS(.timeout_ns = HANG_GUARD_NS), &op),
        QS_OK);
    assert_status(qs_await(worker, op, NULL), QS_OK);
}

TEST_WHERE(reads_directly(), thousands_of_live_grants_are_all_read_while_their_owner_is_frozen)
{
    connect_pair(.fence_grace_ns = HANG_GUARD_NS);
    size_t size = scaled(MANY_GRANTS, 1100) * BLOCK_BYTES;
    struct buffer source = new_buffer(server, POOL, size, PAYLOAD);
    struct buffer local = new_buffer(client, POOL, size, CANARY);

    begin_step(client, receive_many_step, NULL, 0);
    RUN(server, grant_many_step, &source);
    end_step(client, NULL, 0);
    RUN(client, read_many_step, &local); /* The first use asks for keys. */
    fill(local, CANARY);

    freeze(server);
    RUN(client, read_many_step, &local);
    assert_true(holds(local, PAYLOAD));
    thaw(server);
    RUN(server, revoke_many_step, &source);
}

#define SECRET 0xEE

static void fill_with_secret_step(void *argument)
{
    const struct buffer *buffer = argument;

    memset(buffer->address, SECRET, buffer->size);
}

static void clear_step(void *argument)
{
    const struct buffer *buffer = argument;

    memset(buffer->address, 1, buffer->size);
}

static void assert_no_secret_step(void *argument)
{
    const struct buffer *buffer = argument;

    assert_null(memchr(buffer->address, SECRET, buffer->size));
}

/* The reader does little but copy, so it is nearly always frozen in the middle of a copy. */
TEST_WHERE(reads_directly() && !in_guest(), failed_read_holds_nothing_stored_after_its_grant_ended)
{
    connect_pair();
    struct buffer source = new_buffer(server, POOL, MIB, PAYLOAD);
    struct buffer local = new_buffer(client, POOL, MIB, CANARY);

    for (int i = 0; i < 10; i++) {
        RUN(server, clear_step, &source);
        fill(local, CANARY);
        struct op grant = start_grant(source);
        struct op read = start_read(endless(local), .remote = share(grant, client));
        await_stat(client, slices, stats(client).slices + 4, UINT64_MAX);
        expect(start_timer(nothing(server), .timeout_ns = QS_MS), QS_OK);
        freeze(client);
        take_back(grant);
        RUN(server, fill_with_secret_step, &source);
        thaw(client);

        expect(read, QS_REVOKED);
        RUN(client, assert_no_secret_step, &local);
    }
}
