/* Messages, their matching and their senders. */
#include "side.h"

static void tagged_and_plain_messages_never_match_each_other(void **state)
{
    struct pair *pair = *state;
    char plain[8] = "";
    char tagged[8] = "";
    struct iovec halves[] = {{"pla", 3}, {"in", 3}};

    OK(fi_trecv(pair->b.endpoint, tagged, 8, NULL, OTHER, 0, UINT64_MAX - 1, tagged));
    OK(fi_sendv(pair->a.endpoint, halves, NULL, 2, OTHER, halves));
    OK(fi_tinjectdata(pair->a.endpoint, "tagged", 7, UINT64_MAX, OTHER, 0x10));
    struct outcome outcome = expect(&pair->b, 0, tagged);
    assert_int_equal(outcome.entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    assert_true(outcome.entry.tag == 0x10 && outcome.entry.data == UINT64_MAX);
    assert_int_equal(outcome.source, OTHER);
    assert_string_equal(tagged, "tagged");

    OK(fi_recv(pair->b.endpoint, plain, 4, NULL, FI_ADDR_UNSPEC, plain));
    outcome = expect(&pair->b, FI_ETRUNC, plain);
    assert_true(outcome.entry.len == 4 && outcome.entry.olen == 2);
    assert_string_equal(plain, "plai");
    assert_int_equal(expect(&pair->a, 0, halves).entry.flags, FI_MSG | FI_SEND);
}

static void a_directed_receive_tells_itself_from_another(void **state)
{
    struct pair *pair = *state;
    fi_addr_t self = side_insert(&pair->b, pair->b.name);
    char got[8] = "";

    OK(fi_inject(pair->a.endpoint, "other", 6, OTHER));
    pass_marker(&pair->a, &pair->b);
    OK(fi_recv(pair->b.endpoint, got, 8, NULL, self, got));
    expect_nothing(&pair->b);
    OK(fi_inject(pair->b.endpoint, "self", 5, self));
    assert_int_equal(expect(&pair->b, 0, got).source, self);
    assert_string_equal(got, "self");
}

static void a_claimed_message_is_kept_and_a_discarded_one_is_gone(void **state)
{
    struct pair *pair = *state;
    uint8_t *sent = bytes_new(MIB, 1);
    uint8_t *got = bytes_new(MIB, 0);
    struct fi_context claim;
    struct fi_msg_tagged message = {&(struct iovec){got, MIB}, NULL, 1, OTHER, 7, 0, &claim};

    OK(fi_tsend(pair->a.endpoint, sent, MIB, NULL, OTHER, 7, sent));
    assert_int_equal(await_message(&pair->b, 7, FI_CLAIM, &claim).entry.len, MIB);
    OK(fi_trecvmsg(pair->b.endpoint, &message, FI_PEEK));
    expect(&pair->b, FI_ENOMSG, &claim);
    OK(fi_trecvmsg(pair->b.endpoint, &message, FI_CLAIM));
    expect(&pair->b, 0, &claim);
    assert_true(bytes_all(got, MIB, 1));
    expect(&pair->a, 0, sent);

    OK(fi_tsend(pair->a.endpoint, sent, MIB, NULL, OTHER, 7, sent));
    OK(await_message(&pair->b, 7, FI_DISCARD, &claim).entry.err);
    expect(&pair->a, 0, sent);
    OK(fi_trecvmsg(pair->b.endpoint, &message, FI_PEEK));
    expect(&pair->b, FI_ENOMSG, &claim);
    free(sent);
    free(got);
}

static void delivery_is_complete_only_once_received(void **state)
{
    struct pair *pair = *state;
    char byte = 1;
    struct fi_msg message = {&(struct iovec){&byte, 1}, NULL, 1, OTHER, &message};

    OK(fi_sendmsg(pair->a.endpoint, &message, FI_DELIVERY_COMPLETE));
    pass_marker(&pair->a, &pair->b);
    pass_marker(&pair->b, &pair->a);
    expect_nothing(&pair->a);
    OK(fi_recv(pair->b.endpoint, &(char){0}, 1, NULL, OTHER, pair));
    expect(&pair->b, 0, pair);
    expect(&pair->a, 0, &message);
}

static void selective_completion_reports_what_is_asked_and_every_error(void **state)
{
    struct pair *pair = *state;
    struct side side;
    struct fi_msg message = {.addr = OTHER, .context = &message};

    side_open(&side, USUAL, FI_SELECTIVE_COMPLETION);
    side_insert(&side, pair->a.name);
    OK(fi_send(side.endpoint, NULL, 0, NULL, OTHER, &side));
    OK(fi_sendmsg(side.endpoint, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
    expect(&side, 0, &message);
    OK(fi_recv(side.endpoint, NULL, 0, NULL, OTHER, &side));
    OK(fi_cancel(&side.endpoint->fid, &side));
    expect(&side, FI_ECANCELED, &side);
    expect_nothing(&side);
    side_close(&side);
}

/* Were there two peers on a side, its directed receive would wait on the wrong one. */
static void sides_that_connect_at_once_have_one_peer_each(void **state)
{
    for (int round = 0; round < 20; round++) {
        pair_open(state);
        struct pair *pair = *state;
        struct side *sides[] = {&pair->a, &pair->b};

        for (int i = 0; i < 20; i++)
            OK(fi_inject(sides[i % 2]->endpoint, &i, sizeof(i), OTHER));
        for (int i = 0, got = -1; i < 20; i++) {
            OK(fi_recv(sides[1 - i % 2]->endpoint, &got, sizeof(got), NULL, OTHER, &got));
            assert_int_equal(expect(sides[1 - i % 2], 0, &got).source, OTHER);
            assert_int_equal(got, i);
        }
        pair_close(state);
    }
}

/* A known peer leaves after it, and the end of a receive from that one shows that the news is in.
 */
static void a_stranger_that_has_left_is_still_named(void **state)
{
    struct pair *pair = *state;
    struct side side;

    side_open(&side, USUAL | FI_SOURCE_ERR, 0);
    OK(fi_inject(pair->a.endpoint, NULL, 0, side_insert(&pair->a, side.name)));
    side_close_endpoint(&pair->a);
    fi_addr_t known = side_insert(&side, pair->b.name);
    OK(fi_tinject(pair->b.endpoint, NULL, 0, side_insert(&pair->b, side.name), 0));
    OK(fi_trecv(side.endpoint, NULL, 0, NULL, known, 1, 0, &known));
    side_close_endpoint(&pair->b);
    expect(&side, FI_ECONNRESET, &known);
    expect_nothing(&side);

    OK(fi_recv(side.endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, pair));
    struct outcome outcome = expect(&side, FI_EADDRNOTAVAIL, pair);
    assert_memory_equal(outcome.error_data, pair->a.name, NAME_BYTES);
    expect_nothing(&side);
    side_close(&side);
}

static void a_stranger_is_named_and_its_messages_follow_its_insertion(void **state)
{
    struct side *stranger = &((struct pair *)*state)->a;
    struct side side;
    int got = -1;

    side_open(&side, USUAL | FI_SOURCE_ERR, 0);
    fi_addr_t address = side_insert(stranger, side.name);
    for (int i = 0; i < 50; i++)
        OK(fi_tinject(stranger->endpoint, &i, sizeof(i), address, i == 49));
    OK(fi_trecv(side.endpoint, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, 1, 0, &got));
    struct outcome outcome = expect(&side, FI_EADDRNOTAVAIL, &got);
    assert_int_equal(got, 49);
    assert_memory_equal(outcome.error_data, stranger->name, NAME_BYTES);

    fi_addr_t known = side_insert(&side, outcome.error_data);
    for (int i = 0; i < 48; i++) {
        OK(fi_trecv(side.endpoint, &got, sizeof(got), NULL, i % 2 ? known : FI_ADDR_UNSPEC, 0, 0,
                    &got));
        assert_int_equal(expect(&side, 0, &got).source, known);
        assert_int_equal(got, i);
    }
    OK(fi_av_remove(side.vector, &known, 1, 0));
    OK(fi_trecv(side.endpoint, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, 0, 0, &got));
    expect(&side, FI_EADDRNOTAVAIL, &got);
    side_close(&side);
}

static void a_small_queue_drops_nothing(void **state)
{
    struct pair *pair = *state;
    static int numbers[20000];

    for (int i = 0; i < 20000; i++) {
        numbers[i] = i;
        OK(fi_send(pair->a.endpoint, &numbers[i], sizeof(int), NULL, OTHER, NULL));
    }
    for (int i = 0, got = -1; i < 20000; i++) {
        OK(fi_recv(pair->b.endpoint, &got, sizeof(got), NULL, OTHER, &got));
        expect(&pair->b, 0, &got);
        assert_int_equal(got, i);
    }
    for (int i = 0; i < 20000; i++)
        expect(&pair->a, 0, NULL);
    expect_nothing(&pair->a);
}

int run_message_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(tagged_and_plain_messages_never_match_each_other),
        PAIR_TEST(a_directed_receive_tells_itself_from_another),
        PAIR_TEST(a_claimed_message_is_kept_and_a_discarded_one_is_gone),
        PAIR_TEST(delivery_is_complete_only_once_received),
        PAIR_TEST(selective_completion_reports_what_is_asked_and_every_error),
        cmocka_unit_test(sides_that_connect_at_once_have_one_peer_each),
        PAIR_TEST(a_stranger_that_has_left_is_still_named),
        PAIR_TEST(a_stranger_is_named_and_its_messages_follow_its_insertion),
        PAIR_TEST(a_small_queue_drops_nothing),
    };

    return cmocka_run_group_tests_name("messages", tests, NULL, NULL);
}
