/* Messages: sizes, kinds of memory, lists, truncation, and what a send's success means. */
#include "contract.h"

#include <sys/mman.h>
#include <unistd.h>

static void transfer(struct buffer source, struct buffer destination, bool receive_first)
{
    struct op send;
    struct op receive;

    if (receive_first) {
        receive = start_recv(destination, .tag = 7);
        send = start_send(source, .tag = 7);
    } else {
        send = start_send(source, .tag = 7);
        expect(start_probe(nothing(destination.side), .tag = 7), QS_OK);
        receive = start_recv(destination, .tag = 7);
    }
    qs_event received = expect(receive, QS_OK);
    assert_int_equal(received.size, source.size);
    assert_int_equal(received.tag, 7);
    assert_int_equal(expect(send, QS_OK).size, source.size);
}

static void transfer_every_size(struct buffer source, struct buffer destination, size_t round)
{
    const size_t sizes[] = {0,     1,     8,     63,    64,    65,          511,
                            512,   513,   4095,  4096,  8191,  8192,        8193,
                            16384, 32768, 65537, 65792, 65793, large_size()};
    /* The guest spreads the sizes over the rounds. */
    size_t stride = scaled(1, 5);

    for (size_t i = round % stride; i < COUNT_OF(sizes); i += stride) {
        struct buffer room = part(destination, 0, sizes[i] + 64);

        fill(room, CANARY);
        transfer(part(source, 0, sizes[i]), room, (round + i / stride) % 2 == 0);
        assert_true(holds(part(room, 0, sizes[i]), PAYLOAD));
        assert_true(holds(part(room, sizes[i], 64), CANARY + sizes[i]));
    }
}

TEST(every_size_arrives_whole_between_every_kind_of_memory)
{
    connect_pair();
    for (enum memory from = POOL; from < MEMORY_KINDS; from++) {
        struct buffer source = new_buffer(client, from, large_size(), PAYLOAD);

        for (enum memory to = POOL; to < MEMORY_KINDS; to++) {
            struct buffer destination = new_buffer(server, to, large_size() + 64, CANARY);

            transfer_every_size(source, destination, (size_t)from * MEMORY_KINDS + to);
            transfer(part(source, 0, 100 * KIB), destination, from == to);
            assert_true(holds(part(destination, 0, 100 * KIB), PAYLOAD));
            assert_status(release(destination), QS_OK);
        }
    }
}

TEST(only_a_message_over_the_eager_limit_waits_for_its_receive)
{
    connect_pair(.eager_bytes = 1000);
    struct buffer source = new_buffer(server, HEAP, 1001, PAYLOAD);
    struct buffer destination = new_buffer(client, HEAP, 1001, CANARY);

    expect(start_send(part(source, 0, 1000)), QS_OK);
    struct op waiting = start_send(source);
    round_trip();
    assert_true(is_pending(waiting));

    assert_int_equal(expect(start_recv(destination), QS_OK).size, 1000);
    assert_int_equal(expect(start_recv(destination), QS_OK).size, 1001);
    expect(waiting, QS_OK);
    assert_true(holds(destination, PAYLOAD));
}

/* Blocks do not divide 4 GiB, so an offset that wraps puts the wrong bytes in the first one. */
#define BLOCK_BYTES (3 * MIB)
#define BLOCK_COUNT ((size_t)1368)

/* Maps over 4 GiB in which all blocks but the first and the last are the same memory. */
static void map_aliased_step(void *argument)
{
    int protection = PROT_READ | PROT_WRITE;
    int block = memfd_create("block", 0);
    uint8_t *start = mmap(NULL, BLOCK_COUNT * BLOCK_BYTES, protection,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    assert_ptr_not_equal(start, MAP_FAILED);
    assert_int_equal(ftruncate(block, BLOCK_BYTES), 0);
    for (size_t i = 1; i < BLOCK_COUNT - 1; i++) {
        assert_ptr_not_equal(mmap(start + i * BLOCK_BYTES, BLOCK_BYTES, protection,
                                  MAP_SHARED | MAP_FIXED | MAP_POPULATE, block, 0),
                             MAP_FAILED);
    }
    close(block);
    *(struct buffer *)argument = (struct buffer){self, start, BLOCK_COUNT * BLOCK_BYTES};
}

static void unmap_step(void *argument)
{
    const struct buffer *buffer = argument;
    assert_int_equal(munmap(buffer->address, buffer->size), 0);
}

/* A NIC would have to pin the whole mapping, and a sanitizer to shadow it. */
TEST_WHERE(variant.transport != QS_TRANSPORT_RDMA && !SANITIZED, message_over_4_gib_arrives_whole)
{
    const size_t blocks[] = {0, 1, BLOCK_COUNT - 1};
    struct buffer source = {0};
    struct buffer destination = {0};

    connect_pair();
    RUN(client, map_aliased_step, &source);
    RUN(server, map_aliased_step, &destination);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        fill(part(source, blocks[i] * BLOCK_BYTES, BLOCK_BYTES), PAYLOAD * (i + 1));
    }

    struct op send = start_send(source, .timeout_ns = 90 * QS_SECOND);
    qs_event received = expect(start_recv(destination, .timeout_ns = 90 * QS_SECOND), QS_OK);
    expect(send, QS_OK);

    assert_true(received.size == source.size && received.size > UINT32_MAX);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        assert_true(
            holds(part(destination, blocks[i] * BLOCK_BYTES, BLOCK_BYTES), PAYLOAD * (i + 1)));
    }
    RUN(client, unmap_step, &source);
    RUN(server, unmap_step, &destination);
}

TEST(scatter_lists_of_different_shapes_carry_one_run_of_bytes)
{
    /* The first has empty ranges. */
    const struct {
        size_t size, gathered, scattered;
    } shapes[] = {
        {5, 9, 7}, {900, 3, 40}, {large_size(), 5, 0}, {large_size(), scaled(3000, 50), 77}};

    connect_pair();
    for (enum memory memory = POOL; memory < MEMORY_KINDS; memory++) {
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            struct buffer source = new_buffer(client, memory, shapes[i].size, CANARY);
            struct buffer destination = new_buffer(server, memory, shapes[i].size, CANARY);

            source = scattered(source, shapes[i].gathered);
            destination = scattered(destination, shapes[i].scattered);
            fill(source, PAYLOAD);
            transfer(source, destination, (memory + i) % 2 == 0);
            assert_true(holds(destination, PAYLOAD));
        }
    }
}

TEST(truncated_receive_has_the_start_and_the_full_size)
{
    const struct {
        size_t size, room;
    } cases[] = {{100, 99},
                 {100, 0},
                 {large_size(), large_size() - 1},
                 {large_size(), 10},
                 {large_size(), 0}};

    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer destination = new_buffer(server, POOL, cases[i].room, CANARY);
        struct op send = start_send(part(source, 0, cases[i].size));

        qs_event event = expect(start_recv(destination), QS_TRUNCATED);
        assert_int_equal(event.size, cases[i].size);
        assert_int_equal(event.effect, QS_EFFECT_CONSUMED);
        assert_true(holds(destination, PAYLOAD));
        expect(send, QS_OK);
    }
}

TEST(side_data_arrives_only_when_it_is_sent)
{
    const uint64_t data = UINT64_C(0xFEDCBA9876543210);
    const size_t sizes[] = {0, 8, large_size()};

    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        start_send(part(source, 0, sizes[i]), .flags = QS_WITH_DATA, .data = data);
        start_send(part(source, 0, sizes[i]));

        qs_event with = expect(start_recv(destination), QS_OK);
        assert_int_equal(with.flags, QS_WITH_DATA);
        assert_int_equal(with.data, data);
        assert_int_equal(expect(start_recv(destination), QS_OK).flags, 0);
    }
}

BASIC_TEST(confirmed_send_waits_for_the_peers_worker_but_not_for_a_receive)
{
    qs_event found;

    connect_pair();
    struct buffer source = new_buffer(client, HEAP, 100, PAYLOAD);
    freeze(server);
    struct op confirmed = start_send(source, .tag = 1, .flags = QS_CONFIRM);
    expect(start_send(source, .tag = 2), QS_OK);
    expect(start_recv(nothing(client), .timeout_ns = SHORT_NS), QS_TIMED_OUT);
    assert_true(is_pending(confirmed));

    thaw(server);
    expect(confirmed, QS_OK);
    assert_status(peek(server, 1, 0, &found), QS_OK);
}

TEST(flush_waits_for_earlier_sends_and_writes_only)
{
    connect_pair();
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct buffer target = new_buffer(server, POOL, large_size(), CANARY);
    qs_remote remote = lend(target);
    expect(start_flush(nothing(client)), QS_OK);

    struct op write = start_write(source, .remote = remote);
    struct op send = start_send(source, .tag = 1);
    struct op flush = start_flush(nothing(client));
    struct op later = start_send(source, .tag = 2);
    round_trip();
    assert_true(is_pending(flush));

    expect(start_recv(new_buffer(server, POOL, large_size(), CANARY), .tag = 1), QS_OK);
    expect(flush, QS_OK);
    assert_true(holds(target, PAYLOAD));
    assert_true(await(write).rank < await(flush).rank);
    assert_true(await(send).rank < await(flush).rank);
    assert_true(is_pending(later));
}

BASIC_TEST(message_arrives_when_its_sender_stops_polling_after_the_completion)
{
    const size_t burst_sizes[] = {1, 2, 100};

    connect_pair();
    struct buffer source = new_buffer(client, HEAP, 200, PAYLOAD);
    struct buffer destination = new_buffer(server, HEAP, 200, CANARY);
    for (size_t i = 0; i < COUNT_OF(burst_sizes); i++) {
        struct op sends[100];

        set_polling(client, false);
        for (size_t tag = 0; tag < burst_sizes[i]; tag++) {
            sends[tag] = start_send(source, .tag = tag);
        }
        for (size_t tag = 0; tag < burst_sizes[i]; tag++) {
            expect(sends[tag], QS_OK);
        }
        fill(source, CANARY);
        freeze(client);

        for (size_t tag = 0; tag < burst_sizes[i]; tag++) {
            expect(start_recv(destination, .tag = tag), QS_OK);
            assert_true(holds(destination, PAYLOAD));
        }
        thaw(client);
        fill(source, PAYLOAD);
    }
}

TEST(sender_is_slowed_and_nothing_is_dropped_at_the_unexpected_limits)
{
    connect_pair(.peer_unexpected_bytes = 2 * KIB, .peer_unexpected_count = 16,
                 .replay_bytes = 1024, .queue_depth = 4);
    struct stream stream = new_stream(50);

    stream_send(&stream, scaled(2000, 150));
    await_stat(server, unexpected_count, 8, UINT64_MAX);
    expect(start_flush(nothing(client), .timeout_ns = SHORT_NS), QS_TIMED_OUT);
    assert_true(stats(server).unexpected_count <= 16);
    assert_true(stats(server).unexpected_bytes <= 2 * KIB);

    stream_finish(&stream);
}
