/* Runs of plain sends and receives, and whatever interrupts them. */
#include "contract.h"

enum {
    LONG_RUN = 700,
    SHORT_RUN = 5
};

#define PARTNER ((qs_peer){0})

static struct buffer word_at(struct buffer words, size_t index)
{
    return part(words, index * sizeof(uint64_t), sizeof(uint64_t));
}

static void expect_in_order(const struct op *ops, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(expect(ops[i], QS_OK).tag, i);
        assert_true(i == 0 || await(ops[i - 1]).rank < await(ops[i]).rank);
    }
}

static void start_receives(struct op *receives, size_t count, struct buffer words, qs_peer from,
                           uint64_t timeout_ns)
{
    for (size_t i = 0; i < count; i++) {
        receives[i] = start_recv(word_at(words, i), .peer = from, .tag_ignore = UINT64_MAX,
                                 .timeout_ns = timeout_ns);
    }
}

static void start_sends(struct op *sends, size_t count, struct buffer words)
{
    for (size_t i = 0; i < count; i++) {
        sends[i] = start_send(word_at(words, i), .tag = i);
    }
}

LOGIC_TEST(long_run_with_no_poll_between_completes_in_order)
{
    static struct op sends[LONG_RUN];
    static struct op receives[LONG_RUN];

    connect_pair();
    struct buffer source = new_buffer(client, HEAP, LONG_RUN * sizeof(uint64_t), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, source.size, CANARY);

    set_polling(client, false);
    set_polling(server, false);
    start_receives(receives, LONG_RUN, destination, PARTNER, 0);
    start_sends(sends, LONG_RUN, source);
    set_polling(client, true);
    set_polling(server, true);
    expect_in_order(sends, LONG_RUN);
    expect_in_order(receives, LONG_RUN);
    assert_true(holds(destination, PAYLOAD));
}

LOGIC_TEST(cancel_takes_one_out_of_a_run_and_leaves_the_rest_in_order)
{
    struct op sends[SHORT_RUN];
    struct op receives[SHORT_RUN];

    connect_pair();
    round_trip();
    struct buffer source = new_buffer(client, HEAP, SHORT_RUN * sizeof(uint64_t), PAYLOAD);
    struct buffer destination = new_buffer(server, POOL, source.size, CANARY);

    set_polling(client, false);
    start_receives(receives, SHORT_RUN, destination, PARTNER, 0);
    assert_status(release(destination), QS_BUSY);
    start_sends(sends, SHORT_RUN, source);
    assert_status(cancel(sends[0]), QS_OK); /* It left at once, so this is too late. */
    assert_status(cancel(sends[2]), QS_OK);
    assert_status(cancel(receives[1]), QS_OK);

    expect(sends[0], QS_OK);
    assert_int_equal(expect(sends[2], QS_CANCELLED).effect, QS_EFFECT_NONE);
    expect(sends[4], QS_OK);
    expect(receives[1], QS_CANCELLED);
    assert_true(holds(word_at(destination, 1), CANARY + sizeof(uint64_t)));
    assert_int_equal(expect(receives[0], QS_OK).tag, 0);
    assert_int_equal(expect(receives[2], QS_OK).tag, 1);
    assert_int_equal(expect(receives[3], QS_OK).tag, 3);
    assert_int_equal(expect(receives[4], QS_OK).tag, 4);
    assert_status(cancel(receives[4]), QS_STALE);
}

LOGIC_TEST(each_run_of_receives_keeps_its_own_timeout)
{
    struct op first[SHORT_RUN];
    struct op second[SHORT_RUN];
    struct op third[SHORT_RUN];

    connect_pair();
    struct buffer words = new_buffer(server, HEAP, SHORT_RUN * sizeof(uint64_t), CANARY);

    start_receives(first, SHORT_RUN, words, PARTNER, 0);
    start_receives(second, SHORT_RUN, words, PARTNER, 3 * SHORT_NS);
    start_receives(third, SHORT_RUN, words, PARTNER, SHORT_NS);
    for (size_t i = 0; i < SHORT_RUN; i++) {
        expect(third[i], QS_TIMED_OUT);
        expect(second[i], QS_TIMED_OUT);
        assert_true(is_pending(first[i]));
    }
}

LOGIC_TEST(run_of_receives_times_out_in_a_worker_that_nothing_else_wakes)
{
    struct op receives[SHORT_RUN];

    open_worker(server, QS_WORKER_OPTIONS());
    start_receives(receives, SHORT_RUN,
                   new_buffer(server, HEAP, SHORT_RUN * sizeof(uint64_t), CANARY), QS_ANY_PEER,
                   SHORT_NS);
    for (size_t i = 0; i < SHORT_RUN; i++) {
        expect(receives[i], QS_TIMED_OUT);
    }
}

LOGIC_TEST(run_does_not_pass_a_completion_that_came_in_its_middle)
{
    struct op sends[3];
    struct op receives[3];

    connect_pair();
    struct buffer source = new_buffer(client, HEAP, 3 * sizeof(uint64_t), PAYLOAD);
    struct buffer words = new_buffer(server, HEAP, source.size, CANARY);

    set_polling(server, false);
    receives[1] = start_recv(word_at(words, 1), .tag = 1, .flags = QS_CLAIM);
    receives[0] = start_recv(word_at(words, 0), .tag = 0);
    receives[2] = start_recv(word_at(words, 2), .tag = 2);
    start_sends(sends, 3, source);
    expect_in_order(sends, 3);
    expect_in_order(receives, 3);
    assert_true(holds(words, PAYLOAD));
}

/* The ring holds about 240 of these messages, so the second ringful ends inside the run. */
TEST_WHERE(variant.transport == QS_TRANSPORT_SHM,
           run_that_left_does_not_wait_for_a_flush_that_cannot)
{
    enum {
        IN_FIRST_RINGFUL = 200
    };
    static struct op flagged[300];
    static struct op run[250];

    connect_pair();
    round_trip();
    struct buffer source = new_buffer(client, HEAP, 500, PAYLOAD);

    set_polling(server, false);
    expect(start_send(nothing(client)), QS_OK);
    set_polling(client, false);
    struct op flush = start_flush(nothing(client));
    for (size_t i = 0; i < COUNT_OF(flagged); i++) {
        flagged[i] = start_send(source, .tag = i, .flags = QS_WITH_DATA);
    }
    for (size_t i = 0; i < COUNT_OF(run); i++) {
        run[i] = start_send(source);
    }
    assert_true(is_pending(run[0]));
    expect(start_recv(new_buffer(server, HEAP, source.size, CANARY), .tag = IN_FIRST_RINGFUL),
           QS_OK);

    expect(run[0], QS_OK);
    assert_true(is_pending(run[COUNT_OF(run) - 1]));
    set_polling(server, true);
    expect(flush, QS_OK);
}

LOGIC_TEST(receive_in_a_run_is_no_grant)
{
    connect_pair();
    struct op receive = start_recv(new_buffer(server, HEAP, 1, CANARY));

    assert_status(revoke_grant(receive), QS_INVALID);
    assert_true(is_pending(receive));
}
