/* One caller that freezes, and what it leaves for the others. */
#include "contract.h"

enum {
    CALL_LIMIT = 4,
    BACKLOG = 5 * CALL_LIMIT
};

/* Far shorter than the server's `transfer_timeout_ns`, which is no cure. */
#define BYSTANDER_TIMEOUT_NS (10 * QS_SECOND)

static void expect_bystander_served(size_t size)
{
    struct buffer out = new_buffer(bystander, POOL, size, OTHER_PAYLOAD);
    struct buffer in = new_buffer(bystander, POOL, size, CANARY);

    expect(start_call(nothing(bystander), .method = "echo", .attachment = out,
                      .reply_attachment = in, .timeout_ns = BYSTANDER_TIMEOUT_NS),
           QS_OK);
    assert_true(holds(in, OTHER_PAYLOAD));
}

static void await_bytes_step(void *bytes)
{
    WAIT_UNTIL(service_stats(self).bytes == *(uint64_t *)bytes);
}

/* A list of many ranges cannot be read without its owner, on any transport. */
BASIC_TEST(caller_frozen_in_an_attachment_of_the_whole_budget_holds_nobody_up_and_loses_nothing)
{
    uint64_t budget = scaled(256 * MIB, 2 * MIB);
    size_t piece = budget / 512;

    connect_to_service(.max_bytes = in_guest() ? budget : 0);
    join(bystander, QS_WORKER_OPTIONS());
    struct buffer source = repeated(new_buffer(client, HEAP, piece, PAYLOAD), 512);
    set_polling(server, false);
    struct op call = start_call(nothing(client), .method = "hold", .attachment = source);
    freeze(client);
    set_polling(server, true);
    RUN(server, await_bytes_step, &budget);

    expect_bystander_served(large_size());
    assert_int_equal(service_stats(server).handled, 1);

    thaw(client);
    struct visit visit = await_visit(server, 1);
    assert_true(holds(part(visit.attachment, budget - piece, piece), PAYLOAD));
    assert_status(reply_empty(visit), QS_OK);
    expect(call, QS_OK);
}

/* Returns the last of the calls, which the handlers hold or the server has no room for. */
static struct op fill_and_freeze(struct request request)
{
    struct op last = {0};

    for (size_t i = 0; i < BACKLOG; i++) {
        last = start(request);
    }
    await_visit(server, CALL_LIMIT - 1);
    round_trip();
    freeze(client);
    assert_int_equal(service_stats(server).handled, CALL_LIMIT);
    return last;
}

BASIC_TEST(caller_frozen_with_every_call_held_and_more_queued_holds_nobody_up)
{
    connect_to_service(.max_calls = CALL_LIMIT);
    join(bystander, QS_WORKER_OPTIONS());
    struct op last =
        fill_and_freeze((struct request){QS_EVENT_CALL, nothing(client), .method = "hold"});

    expect_bystander_served(64);
    assert_int_equal(service_stats(server).handled, CALL_LIMIT + 1);

    set_method(server, "hold", echo_call, QS_METHOD_OPTIONS());
    thaw(client);
    for (size_t i = 0; i < CALL_LIMIT; i++) {
        assert_status(reply_empty(await_visit(server, i)), QS_OK);
    }
    expect(last, QS_OK);
}

BASIC_TEST(caller_frozen_before_its_replies_holds_nobody_up_and_loses_nothing)
{
    connect_to_service(.max_calls = CALL_LIMIT, .max_bytes = CALL_LIMIT * large_size());
    join(bystander, QS_WORKER_OPTIONS());
    struct buffer in = new_buffer(client, POOL, large_size(), CANARY);
    struct buffer out = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct op last = fill_and_freeze(
        (struct request){QS_EVENT_CALL, nothing(client), .method = "hold", .reply_attachment = in});
    for (size_t i = 0; i < CALL_LIMIT; i++) {
        assert_status(reply(await_visit(server, i), nothing(server), out), QS_OK);
    }

    expect_bystander_served(large_size());
    assert_int_equal(await_visit(server, 0).done, 0);

    set_method(server, "hold", echo_call, QS_METHOD_OPTIONS());
    thaw(client);
    expect(last, QS_OK);
    for (size_t i = 0; i < CALL_LIMIT; i++) {
        assert_status(await_done(await_visit(server, i)), QS_OK);
    }
    assert_true(holds(in, PAYLOAD));
}
