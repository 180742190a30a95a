/* A newcomer wants the place of a peer whose message is in each state, under a wildcard receive. */
#include "crowd.h"

#define RESIDENT_TAG 0x101
#define NEWCOMER_TAG 0x202
#define LOW_BYTE 0xff
#define SHORT_BYTES 100
#define PATH_DELAY_NS (40 * QS_MS)

enum number {
    RESIDENT = 1,
    NEWCOMER,
    RETURNED
};

struct contest {
    struct pair resident;
    struct outcome *sent;
    struct receipt wildcard; /* It matches the newcomer's message alone. */
};

static struct contest contest_open(uint32_t flags, size_t size)
{
    /* With no direct reads, a transfer on shared memory needs its sender. */
    server_start(QS_WORKER_OPTIONS(.max_peers = 1, .flags = flags | QS_NO_PROCESS_READ));
    struct contest contest = {pair_connect(client_start(), crowd.server)};

    contest.wildcard = receive(QS_ANY_PEER, NEWCOMER_TAG - 1, LOW_BYTE, SHORT_BYTES);
    contest.sent = send_numbered(&contest.resident, RESIDENT_TAG, size, RESIDENT);
    RUN_UNTIL(worker_stats(crowd.server).unexpected_count == 1);
    return contest;
}

/* Returns the outcome of the newcomer's connecting. */
static struct outcome *challenge(void)
{
    struct member newcomer = knock(client_start());

    send_numbered(&newcomer.pair, NEWCOMER_TAG, SHORT_BYTES, NEWCOMER);
    return newcomer.connected;
}

static void expect_pinned_for(uint64_t time_ns)
{
    const struct outcome *connected = challenge();

    run_for(time_ns);
    assert_false(connected->done);
    assert_int_equal(crowd.departed, 0);
}

/* The newcomer gets in, nothing of the resident's is left queued, and the resident can return. */
static void expect_replaced(const struct contest *contest, unsigned dropped)
{
    qs_event found;

    assert_int_equal(await_number(contest->wildcard), NEWCOMER);
    assert_int_equal(crowd.departed, 1);
    assert_status(crowd.departures[0].status, QS_EVICTED);
    assert_int_equal(crowd.dropped, dropped);
    assert_status(
        qs_peek(at(crowd.server), QS_ANY_PEER, 0, &QS_OP_OPTIONS(.tag_ignore = ANY_TAG), &found),
        QS_AGAIN);
    run_for(SETTLE_NS);
    send_numbered(&contest->resident, RESIDENT_TAG, SHORT_BYTES, RETURNED);
    assert_int_equal(await_number(receive(QS_ANY_PEER, 0, ANY_TAG, SHORT_BYTES)), RETURNED);
}

static void expect_received_then_replaced(const struct contest *contest, struct receipt receipt)
{
    assert_int_equal(await_number(receipt), RESIDENT);
    assert_ok(await(contest->sent));
    expect_replaced(contest, 0);
}

static qs_message probe(uint32_t flags)
{
    struct outcome *probed = receipt_new(0, LOW_BYTE, flags).outcome;

    assert_ok(qs_probe(at(crowd.server), QS_ANY_PEER, RESIDENT_TAG, &probed->options, NULL));
    assert_ok(await(probed));
    assert_int_equal(probed->event.data, RESIDENT);
    return probed->event.message;
}

static struct receipt receive_resident(void)
{
    return receive(QS_ANY_PEER, RESIDENT_TAG, LOW_BYTE, LARGE_BYTES);
}

static void queued_message_pins(size_t size, bool probed)
{
    struct contest contest = contest_open(0, size);

    if (probed)
        probe(0);
    expect_pinned_for(SETTLE_NS);
    expect_received_then_replaced(&contest, receive_resident());
}

static void queued_message_is_dropped(bool probed)
{
    struct contest contest = contest_open(QS_EVICT_UNMATCHED, SHORT_BYTES);

    if (probed)
        probe(0);
    challenge();
    expect_replaced(&contest, 1);
}

static void claimed_message_pins(size_t size)
{
    struct contest contest = contest_open(QS_EVICT_UNMATCHED, size);
    qs_message message = probe(QS_CLAIM);

    expect_pinned_for(SETTLE_NS);
    expect_received_then_replaced(&contest, receive_claimed(message, size));
}

static void transfer_pins(bool under_way)
{
    struct contest contest = contest_open(QS_EVICT_UNMATCHED, LARGE_BYTES);

    /* A NIC serves reads for a frozen sender, so the path is slowed as well. */
    if (crowd.transport != QS_TRANSPORT_SHM)
        pair_delay(&contest.resident, 0, PATH_DELAY_NS);
    struct receipt receipt = receive_resident();
    if (under_way)
        RUN_UNTIL(holds(receipt.bytes, SHORT_BYTES, RESIDENT));
    node_freeze(contest.resident.client, true);
    expect_pinned_for(PATH_DELAY_NS);
    assert_false(receipt.outcome->done);
    assert_int_equal(holds(receipt.bytes, SHORT_BYTES, RESIDENT), under_way);
    node_freeze(contest.resident.client, false);
    pair_delay(&contest.resident, 0, 5 * QS_US);
    expect_received_then_replaced(&contest, receipt);
}

CROWD_TEST(unmatched_message_pins_its_peer, 2)
{
    queued_message_pins(SHORT_BYTES, false);
}

CROWD_TEST(unmatched_long_message_pins_its_peer, 1)
{
    queued_message_pins(LARGE_BYTES, false);
}

CROWD_TEST(probed_message_pins_its_peer, 2)
{
    queued_message_pins(SHORT_BYTES, true);
}

CROWD_TEST(unmatched_message_is_dropped_on_request, 2)
{
    queued_message_is_dropped(false);
}

CROWD_TEST(probed_message_is_dropped_on_request, 2)
{
    queued_message_is_dropped(true);
}

/* The sender has an operation pending, so it may decline to go. It must not hear of success. */
CROWD_TEST(unmatched_long_message_is_delivered_or_fails_at_both_ends, 1)
{
    struct contest contest = contest_open(QS_EVICT_UNMATCHED, LARGE_BYTES);

    challenge();
    run_for(3 * LANE_TIMEOUT_NS);
    if (crowd.departed == 0) {
        expect_received_then_replaced(&contest, receive_resident());
    } else {
        assert_int_not_equal(await(contest.sent), QS_OK);
        expect_replaced(&contest, 1);
    }
}

CROWD_TEST(claimed_message_always_pins_its_peer, 2)
{
    claimed_message_pins(SHORT_BYTES);
}

CROWD_TEST(claimed_long_message_always_pins_its_peer, 1)
{
    claimed_message_pins(LARGE_BYTES);
}

CROWD_TEST(matched_message_always_pins_its_peer, 2)
{
    transfer_pins(false);
}

CROWD_TEST(message_in_mid_transfer_always_pins_its_peer, 2)
{
    transfer_pins(true);
}
