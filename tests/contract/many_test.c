/* Receiving many messages into one buffer, on the server. */
#include "contract.h"

enum {
    MAX_PARTS = 32,
    FEW_OPERATIONS = 8
};

struct reception {
    struct buffer buffer;
    size_t least_room;
    uint64_t timeout_ns;
    qs_callback callback; /**< Default: note_event(). */
    struct op op;
};

/* On the server: the messages of the latest receive, in the order of their callbacks. */
static qs_event parts[MAX_PARTS];
static size_t part_count;

static void note_event(qs_worker *caller, const qs_event *event)
{
    if ((event->flags & QS_MORE) == 0) {
        record_callback(caller, event);
        return;
    }
    assert_int_equal(((const struct entry *)event->user)->rank, 0);
    assert_true(part_count < MAX_PARTS);
    parts[part_count++] = *event;
}

static void start_step(void *argument)
{
    struct reception *it = argument;
    qs_op_options options = QS_OP_OPTIONS(.timeout_ns = it->timeout_ns,
                                          .user = ledger_prepare(QS_EVENT_RECV, it->timeout_ns),
                                          .callback = it->callback ? it->callback : note_event);
    qs_op op;

    part_count = 0;
    assert_status(qs_recv_many(worker, partner, 0, it->buffer.address, it->buffer.size,
                               it->least_room, &options, &op),
                  QS_OK);
    it->op = (struct op){self, ledger_commit(op), op, partner};
}

#define start_many(...) start_reception((struct reception){.buffer = __VA_ARGS__})
static struct op start_reception(struct reception reception)
{
    RUN(server, start_step, &reception);
    return reception.op;
}

struct inquiry {
    size_t number;
    qs_event event; /* With the offset and the size that it should have. */
};

/* A GPU takes a while to copy a message, so an empty one can pass it. */
static const qs_event *find_part(const struct inquiry *inquiry)
{
    for (size_t i = 0; variant.uses_gpu && i < part_count; i++) {
        if (parts[i].offset == inquiry->event.offset && parts[i].size == inquiry->event.size) {
            return &parts[i];
        }
    }
    return !variant.uses_gpu && part_count > inquiry->number ? &parts[inquiry->number] : NULL;
}

static void await_part_step(void *argument)
{
    struct inquiry *inquiry = argument;

    WAIT_UNTIL(find_part(inquiry) != NULL);
    inquiry->event = *find_part(inquiry);
}

static qs_event expect_part(size_t number, qs_status status, size_t offset, size_t size)
{
    struct inquiry inquiry = {number, {.offset = offset, .size = size}};

    RUN(server, await_part_step, &inquiry);
    assert_status(inquiry.event.status, status);
    assert_int_equal(inquiry.event.offset, offset);
    assert_int_equal(inquiry.event.size, size);
    return inquiry.event;
}

static struct op send_bytes(size_t size, size_t seed, uint32_t flags)
{
    return start_send(new_buffer(client, HEAP, size, seed), .flags = flags | QS_WITH_DATA,
                      .data = seed);
}

/* Its bytes stay with the frozen client, which no transport can read without its help. */
static void offer_and_freeze(size_t size)
{
    start_send(new_buffer(client, HEAP, size, PAYLOAD), .flags = QS_UNTIL_RECEIVED);
    await_stat(server, unexpected_count, 1, 1);
    freeze(client);
}

static void connect_with_no_direct_reads(void)
{
    connect_pair(.flags = QS_NO_POOL_MAPPING | QS_NO_PROCESS_READ);
}

TEST(queued_and_later_messages_fill_one_buffer_in_order_until_one_is_truncated)
{
    const size_t large = large_size();

    connect_pair();
    struct buffer buffer = new_buffer(server, POOL, large + 100, CANARY);
    expect(send_bytes(10, PAYLOAD, QS_CONFIRM), QS_OK);
    expect(start_send(nothing(client), .flags = QS_CONFIRM), QS_OK);
    struct op many = start_many(buffer);
    assert_int_equal(expect_part(0, QS_OK, 0, 10).data, PAYLOAD);
    assert_int_equal(expect_part(1, QS_OK, 10, 0).flags, QS_MORE);

    expect(send_bytes(large, PAYLOAD + 10, 0), QS_OK);
    assert_int_equal(expect_part(2, QS_OK, 10, large).flags, QS_MORE | QS_WITH_DATA);
    expect(start_send(nothing(client), .flags = QS_UNTIL_RECEIVED), QS_OK);
    expect_part(3, QS_OK, large + 10, 0);
    expect(send_bytes(large, PAYLOAD + 10 + large, 0), QS_OK);
    expect_part(4, QS_TRUNCATED, large + 10, large);
    assert_int_equal(expect(many, QS_OK).size, buffer.size);
    assert_true(holds(buffer, PAYLOAD));
}

LOGIC_TEST(receive_of_many_keeps_its_place_until_too_little_room_is_left)
{
    connect_pair();
    struct buffer buffer = new_buffer(server, HEAP, 35, CANARY);
    struct op before = start_recv(new_buffer(server, HEAP, 10, CANARY));
    struct op many = start_many(buffer, .least_room = 10);
    struct op after =
        start_recv(new_buffer(server, HEAP, 10, CANARY), .tag_ignore = UINT64_MAX ^ 1);

    expect(start_send(nothing(client), .tag = 1), QS_OK); /* It passes them all by. */
    for (size_t i = 0; i < 5; i++) {
        expect(send_bytes(10, PAYLOAD + 10 * i, 0), QS_OK);
    }
    assert_int_equal(expect(before, QS_OK).data, PAYLOAD);
    assert_int_equal(expect(many, QS_OK).size, 30);
    assert_int_equal(expect(after, QS_OK).data, PAYLOAD + 40);
    assert_true(holds(part(buffer, 0, 30), PAYLOAD + 10) &&
                holds(part(buffer, 30, 5), CANARY + 30));
}

LOGIC_TEST(cancelled_receive_of_many_says_what_it_took_and_leaves_the_rest)
{
    connect_pair();
    struct buffer buffer = new_buffer(server, POOL, 100, CANARY);
    assert_int_equal(expect(start_many(buffer, .timeout_ns = QS_MS), QS_TIMED_OUT).effect,
                     QS_EFFECT_NONE);

    struct op many = start_many(buffer);
    expect(send_bytes(10, PAYLOAD, QS_CONFIRM), QS_OK);
    assert_status(release(buffer), QS_BUSY);
    assert_status(cancel(many), QS_OK);
    qs_event event = expect(many, QS_CANCELLED);
    assert_int_equal(event.effect, QS_EFFECT_CONSUMED);
    assert_int_equal(event.size, 10);
    expect(send_bytes(10, OTHER_PAYLOAD, QS_CONFIRM), QS_OK);
    assert_int_equal(stats(server).unexpected_count, 1);
    assert_true(holds(part(buffer, 10, 90), CANARY + 10));
}

/* On verbs nothing keeps a message from being fetched. */
TEST_WHERE(variant.transport != QS_TRANSPORT_RDMA,
           deadline_ends_a_receive_of_many_that_a_stalled_message_has_filled)
{
    connect_with_no_direct_reads();
    struct buffer buffer = new_buffer(server, HEAP, 100, CANARY);
    offer_and_freeze(buffer.size);
    struct op many = start_many(buffer, .timeout_ns = SHORT_NS);

    assert_int_equal(expect_part(0, QS_CANCELLED, 0, buffer.size).effect, QS_EFFECT_CONSUMED);
    expect(many, QS_OK);
    thaw(client);
    round_trip();
    assert_true(holds(buffer, CANARY));
}

LOGIC_TEST(lost_peer_ends_a_receive_of_many_and_its_stalled_message)
{
    connect_with_no_direct_reads();
    offer_and_freeze(10);
    struct op many = start_many(new_buffer(server, HEAP, 100, CANARY));

    start_close(nothing(server), .flags = QS_FORCE);
    expect_part(0, QS_CLOSED, 0, 10);
    expect(many, QS_CLOSED);
    thaw(client);
}

LOGIC_TEST(graceful_close_lets_the_matched_messages_of_a_receive_of_many_arrive)
{
    connect_with_no_direct_reads();
    struct buffer buffer = new_buffer(server, HEAP, 100, CANARY);
    offer_and_freeze(10);
    struct op many = start_many(buffer);
    struct op close = start_close(nothing(server));

    assert_true(is_pending(many));
    thaw(client);
    expect_part(0, QS_OK, 0, 10);
    expect(many, QS_CLOSED);
    expect(close, QS_OK);
    assert_true(await(many).rank < await(close).rank && holds(part(buffer, 0, 10), PAYLOAD));
}

static void check_closed_step(void *number)
{
    assert_int_equal(part_count, 1);
    assert_status(parts[0].status, QS_CLOSED);
    assert_status(ledger_entry(*(size_t *)number)->event.status, QS_CLOSED);
}

LOGIC_TEST(closing_worker_runs_every_callback_of_a_receive_of_many)
{
    connect_with_no_direct_reads();
    offer_and_freeze(10);
    struct op many = start_many(new_buffer(server, HEAP, 100, CANARY));

    close_worker_abruptly(server);
    RUN(server, check_closed_step, &many.number);
    thaw(client);
}

LOGIC_TEST(receive_of_many_takes_the_messages_of_a_peer_that_is_down)
{
    connect_pair();
    expect(send_bytes(10, PAYLOAD, 0), QS_OK);
    expect(send_bytes(20, PAYLOAD, 0), QS_OK);
    expect(start_close(nothing(client)), QS_OK);
    await_notice(server, QS_EVENT_PEER_DOWN);

    assert_int_equal(expect(start_many(new_buffer(server, HEAP, 100, CANARY)), QS_PEER_CLOSED).size,
                     30);
    expect_part(1, QS_OK, 10, 20);
}

LOGIC_TEST(empty_messages_cannot_pile_up_behind_a_receive_of_many)
{
    open_server(QS_WORKER_OPTIONS(.max_operations = FEW_OPERATIONS));
    join(client, QS_WORKER_OPTIONS());
    for (size_t i = 0; i < 3 * FEW_OPERATIONS; i++) {
        expect(start_send(nothing(client), .flags = QS_CONFIRM), QS_OK);
    }
    expect(start_many(new_buffer(server, HEAP, 1, CANARY)), QS_OK);
    assert_int_equal(stats(server).unexpected_count, 2 * FEW_OPERATIONS);
}

static void poll_before_noting(qs_worker *caller, const qs_event *event)
{
    if ((event->flags & QS_MORE) != 0) {
        poll_once();
    }
    note_event(caller, event);
}

LOGIC_TEST(buffer_of_many_is_not_handed_back_inside_the_callback_of_a_message)
{
    connect_pair();
    expect(send_bytes(10, PAYLOAD, QS_CONFIRM), QS_OK);
    expect(start_many(new_buffer(server, HEAP, 10, CANARY), .callback = poll_before_noting), QS_OK);
    expect_part(0, QS_OK, 0, 10);
}

static void misuse_step(void *pending)
{
    const qs_op_options options = QS_OP_OPTIONS(.callback = note_event);
    char byte;

    assert_status(qs_recv_many(worker, partner, 0, &byte, 1, 0, NULL, NULL), QS_INVALID);
    assert_status(qs_recv_many(worker, partner, 0, &byte, 0, 0, &options, NULL), QS_INVALID);
    assert_status(qs_recv_many(worker, partner, 0, NULL, 1, 0, &options, NULL), QS_INVALID);
    assert_status(qs_await(worker, ((struct op *)pending)->handle, NULL), QS_INVALID);
    assert_mentions(qs_last_error(), "keeps its callback");
}

LOGIC_TEST(receive_of_many_needs_room_and_keeps_its_callback)
{
    connect_pair();
    struct op many = start_many(new_buffer(server, HEAP, 10, CANARY));

    RUN(server, misuse_step, &many);
    assert_true(is_pending(many));
}
