/* Many messages into one buffer. */
#include "side.h"

#define MAX_REQUESTS (1 << 20)

static void post_many(struct side *side, char *buffer, size_t size, size_t least_room)
{
    struct fi_msg message = {&(struct iovec){buffer, size}, NULL, 1, FI_ADDR_UNSPEC, buffer};

    OK(fi_setopt(&side->endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least_room,
                 sizeof(least_room)));
    OK(fi_recvmsg(side->endpoint, &message, FI_MULTI_RECV));
}

static void one_buffer_takes_many_messages_and_is_then_released(void **state)
{
    struct pair *pair = *state;
    char buffer[20];

    post_many(&pair->b, buffer, sizeof(buffer), 6);
    for (size_t i = 0; i < 4; i++)
        OK(fi_inject(pair->a.endpoint, &"abcdefgh"[i], 5, OTHER));
    for (size_t i = 0; i < 3; i++) {
        struct outcome outcome = expect(&pair->b, 0, buffer);

        assert_ptr_equal(outcome.entry.buf, buffer + 5 * i);
        assert_int_equal(outcome.entry.flags, FI_MSG | FI_RECV | (i == 2 ? FI_MULTI_RECV : 0));
    }
    assert_memory_equal(buffer, "abcdebcdefcdefg", 15);
    pass_marker(&pair->a, &pair->b);

    post_many(&pair->b, buffer, sizeof(buffer), 6);
    assert_int_equal(expect(&pair->b, 0, buffer).entry.len, 5);
    OK(fi_cancel(&pair->b.endpoint->fid, buffer));
    assert_true(expect(&pair->b, FI_ECANCELED, buffer).entry.flags & FI_MULTI_RECV);
}

/* The first message has to be fetched, so the second, which fills the buffer, passes it. */
static void a_buffer_is_not_released_while_an_earlier_message_arrives(void **state)
{
    struct pair *pair = *state;
    char buffer[20];
    struct fi_msg slow = {&(struct iovec){"slow", 4}, NULL, 1, OTHER, &slow};

    OK(fi_sendmsg(pair->a.endpoint, &slow, FI_DELIVERY_COMPLETE));
    OK(fi_inject(pair->a.endpoint, " and a quick", 12, OTHER));
    pass_marker(&pair->a, &pair->b);
    post_many(&pair->b, buffer, sizeof(buffer), 10);
    struct fi_cq_err_entry first = expect(&pair->b, 0, buffer).entry;
    assert_int_equal(first.len, 12);
    assert_false(first.flags & FI_MULTI_RECV);
    assert_true(expect(&pair->b, 0, buffer).entry.flags & FI_MULTI_RECV);
    assert_memory_equal(buffer, "slow and a quick", 16);
}

static void a_release_is_reported_even_if_no_message_is(void **state)
{
    struct side *sender = &((struct pair *)*state)->a;
    struct side side;
    char buffer[4];

    side_open(&side, USUAL, FI_SELECTIVE_COMPLETION);
    post_many(&side, buffer, sizeof(buffer), 1);
    OK(fi_inject(sender->endpoint, "full", 4, side_insert(sender, side.name)));
    assert_true(expect(&side, 0, buffer).entry.flags & FI_MULTI_RECV);
    assert_memory_equal(buffer, "full", 4);
    expect_nothing(&side);
    side_close(&side);
}

static void send_empty_messages(struct side *side, size_t count)
{
    struct fi_msg last = {.addr = OTHER, .context = &last};

    for (size_t sent = 1; sent < count;) {
        ssize_t result = fi_inject(side->endpoint, NULL, 0, OTHER);

        assert_true(result == 0 || result == -FI_EAGAIN);
        sent += result == 0;
    }
    OK(fi_sendmsg(side->endpoint, &last, FI_TRANSMIT_COMPLETE));
    expect(side, 0, &last);
}

static void empty_messages_cannot_grow_an_unread_queue_for_ever(void **state)
{
    struct pair *pair = *state;
    struct fi_cq_tagged_entry entry = {0};
    size_t received = 0;
    char buffer[8];

    post_many(&pair->b, buffer, sizeof(buffer), 1);
    send_empty_messages(&pair->a, MAX_REQUESTS);
    /* A full domain refuses a send. */
    while (fi_inject(pair->b.endpoint, NULL, 0, OTHER) == 0)
        fi_cq_read(pair->b.queue, NULL, 0);
    while (!(entry.flags & FI_MULTI_RECV)) {
        assert_int_equal(fi_cq_sread(pair->b.queue, &entry, 1, NULL, HANG_GUARD_MS), 1);
        received += (entry.flags & FI_RECV) != 0;
    }
    post_many(&pair->b, buffer, sizeof(buffer), 1);
    for (; received < MAX_REQUESTS; received++)
        expect(&pair->b, 0, buffer);
    expect_nothing(&pair->b);
}

int run_many_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(one_buffer_takes_many_messages_and_is_then_released),
        PAIR_TEST(a_buffer_is_not_released_while_an_earlier_message_arrives),
        PAIR_TEST(a_release_is_reported_even_if_no_message_is),
    };

    return cmocka_run_group_tests_name("many", tests, NULL, NULL);
}

int run_full_domain_test(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(empty_messages_cannot_grow_an_unread_queue_for_ever),
    };

    return cmocka_run_group_tests_name("full domain", tests, NULL, NULL);
}
