/* Bad arguments and stale handles: each call refuses, says why and starts nothing. */
#include "contract.h"

#include <ctype.h>

static void assert_error_is_one_printable_line(void)
{
    const char *text = qs_last_error();

    assert_in_range(strlen(text), 10, QS_TEXT_BYTES - 1);
    for (; *text != '\0'; text++) {
        assert_true(isprint((unsigned char)*text));
    }
}

#define assert_refused(call, status)                                                               \
    (assert_status(call, status), assert_error_is_one_printable_line())

/* The ledger fails on a completion for anything that was refused. */
static void try_on_client(step_function *step)
{
    connect_pair();
    run_step(client, step, NULL, 0);
    assert_int_equal(stats(client).operations, 0);
    round_trip();
}

static void bad_arguments_step(void *unused)
{
    char bytes[8] = "";
    qs_range range = {bytes, sizeof bytes};
    qs_range wrapping[] = {{bytes, SIZE_MAX}, {bytes, 2}};
    qs_event event;
    qs_op op;

    (void)unused;
    assert_refused(qs_send(NULL, partner, 0, bytes, 8, NULL, NULL), QS_INVALID);
    assert_refused(qs_send(worker, partner, 0, NULL, 8, NULL, NULL), QS_INVALID);
    assert_refused(qs_recv(worker, partner, 0, NULL, 8, NULL, NULL), QS_INVALID);
    assert_refused(qs_send(worker, QS_ANY_PEER, 0, bytes, 8, NULL, NULL), QS_INVALID);
    assert_refused(qs_sendv(worker, partner, 0, NULL, 1, NULL, NULL), QS_INVALID);
    assert_refused(qs_read(worker, partner, NULL, 0, bytes, 8, NULL, NULL), QS_INVALID);
    assert_refused(qs_writev(worker, partner, NULL, 1, NULL, NULL), QS_INVALID);
    assert_refused(qs_grant(worker, partner, &range, 1, 0, NULL, &op), QS_INVALID);
    assert_refused(qs_grant(worker, partner, &range, 1, 1U << 7, NULL, &op), QS_INVALID);
    assert_refused(qs_poll(worker, &event, -1), QS_INVALID);
    assert_refused(qs_poll(worker, NULL, 1), QS_INVALID);

    assert_refused(qs_send(worker, partner, 0, bytes, QS_MAX_SIZE + 1, NULL, NULL), QS_TOO_BIG);
    assert_refused(qs_sendv(worker, partner, 0, wrapping, 2, NULL, NULL), QS_TOO_BIG);
    start_send(repeated((struct buffer){self, (uint8_t *)bytes, 1}, QS_MAX_RANGES + 1),
               .refusal = QS_TOO_BIG);
}

BASIC_TEST(bad_arguments_are_refused)
{
    try_on_client(bad_arguments_step);
}

static void foreign_flags_step(void *unused)
{
    qs_remote remote = {.size = 1, .expires_ns = QS_FOREVER, .access = QS_ACCESS_READ};

    (void)unused;
    start_send(nothing(self), .flags = QS_CLAIM, .refusal = QS_INVALID);
    start_send(nothing(self), .flags = 1U << 31, .refusal = QS_INVALID);
    start_recv(nothing(self), .flags = QS_CONFIRM, .refusal = QS_INVALID);
    start_probe(nothing(self), .flags = QS_FORCE, .refusal = QS_INVALID);
    start_read(nothing(self), .remote = remote, .flags = QS_NOTIFY, .refusal = QS_INVALID);
    start_flush(nothing(self), .flags = QS_FORCE, .refusal = QS_INVALID);
    start_close(nothing(self), .flags = QS_CONFIRM, .refusal = QS_INVALID);
}

BASIC_TEST(flag_that_is_not_meant_for_a_call_is_refused)
{
    try_on_client(foreign_flags_step);
}

static void option_sizes_step(void *unused)
{
    struct {
        qs_op_options known;
        uint64_t later_field;
    } newer = {{.struct_size = sizeof newer}, 1};
    qs_worker_stats unsized = {0};
    qs_op op;

    (void)unused;
    assert_refused(qs_flush(worker, partner, &(qs_op_options){0}, NULL), QS_INVALID);
    assert_refused(qs_flush(worker, partner, &(qs_op_options){3}, NULL), QS_INVALID);
    assert_refused(qs_flush(worker, partner, &newer.known, NULL), QS_INVALID);
    assert_refused(qs_worker_query(worker, &unsized), QS_INVALID);
    const qs_piece pieces[] = {{&(qs_remote){0}, .reserved = 1}, {&(qs_remote){.reserved[4] = 1}}};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        assert_refused(qs_readv(worker, partner, &pieces[i], 1, NULL, NULL), QS_INVALID);

    newer.later_field = 0;
    const qs_op_options *accepted[] = {NULL, &newer.known};
    for (size_t i = 0; i < COUNT_OF(accepted); i++) {
        ledger_prepare(QS_EVENT_FLUSH, 0);
        assert_status(qs_flush(worker, partner, accepted[i], &op), QS_OK);
        expect(((struct op){self, ledger_commit(op)}), QS_OK);
    }
}

BASIC_TEST(options_of_a_later_version_are_taken_only_if_the_new_fields_are_zero)
{
    try_on_client(option_sizes_step);
}

static void bad_worker_options_step(void *unused)
{
    const qs_worker_options bad[] = {
        {0},
        QS_WORKER_OPTIONS(.flags = 1U << 31),
        QS_WORKER_OPTIONS(.eager_bytes = 65793),
        QS_WORKER_OPTIONS(.slice_bytes = 63),
        QS_WORKER_OPTIONS(.queue_depth = 3),
        QS_WORKER_OPTIONS(.replay_bytes = 255),
        QS_WORKER_OPTIONS(.max_operations = (1U << 22) + 1),
        QS_WORKER_OPTIONS(.peer_unexpected_count = 7),
        QS_WORKER_OPTIONS(.key = "too short", .key_size = 9),
    };
    qs_worker *opened = NULL;

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_refused(qs_worker_open(&bad[i], &opened), QS_INVALID);
    }
    assert_refused(qs_worker_open(NULL, NULL), QS_INVALID);
    assert_status(qs_worker_close(NULL), QS_OK);
}

BASIC_TEST(worker_options_out_of_their_limits_are_refused)
{
    run_step(client, bad_worker_options_step, NULL, 0);
}

static void bad_addresses_step(void *taken)
{
    const char *const malformed[] = {"",
                                     "shm://",
                                     "tcp://127.0.0.1",
                                     "tcp://127.0.0.1:65536",
                                     "tcp://[::1:1",
                                     "pigeon://127.0.0.1:1",
                                     "tcp://127.0.0.1:\n\033"};
    qs_peer peer;

    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        assert_refused(qs_listen(worker, malformed[i], NULL), QS_BAD_ADDRESS);
        assert_refused(qs_connect(worker, malformed[i], NULL, &peer, NULL), QS_BAD_ADDRESS);
    }
    assert_refused(qs_listen(worker, taken, NULL), QS_ADDRESS_IN_USE);
}

BASIC_TEST(malformed_or_busy_address_is_refused)
{
    open_server(QS_WORKER_OPTIONS());
    open_worker(client, QS_WORKER_OPTIONS());
    RUN(client, bad_addresses_step, &server_address);
}

static void stale_memory_step(void *unused)
{
    char bytes[64];
    void *buffer = NULL;
    qs_region old;
    qs_region new;

    (void)unused;
    assert_status(qs_alloc(worker, 8 * KIB, &buffer), QS_OK);
    assert_refused(qs_free(worker, (char *)buffer + 4 * KIB), QS_INVALID);
    assert_refused(qs_free(worker, bytes), QS_INVALID);
    assert_status(qs_free(worker, buffer), QS_OK);
    assert_refused(qs_free(worker, buffer), QS_INVALID);
    assert_status(qs_free(worker, NULL), QS_OK);

    assert_status(qs_register(worker, bytes, sizeof bytes, NULL, &old), QS_OK);
    assert_status(qs_deregister(worker, old), QS_OK);
    assert_status(qs_register(worker, bytes, sizeof bytes, NULL, &new), QS_OK);
    assert_refused(qs_deregister(worker, old), QS_STALE);
    assert_status(qs_deregister(worker, new), QS_OK);
}

BASIC_TEST(freed_buffer_and_old_region_are_errors)
{
    try_on_client(stale_memory_step);
}

BASIC_TEST(handles_of_a_closed_peer_never_name_its_successor)
{
    connect_pair();
    start_send(nothing(server));
    struct op probe = start_probe(nothing(client), .flags = QS_CLAIM);
    qs_message message = expect(probe, QS_OK).message;
    assert_int_equal(expect(start_close(nothing(client)), QS_OK).dropped, 1);

    struct op connect = start_connect(client, 0);
    struct op receive = start_recv(nothing(client), .peer = connect.peer);
    expect(connect, QS_OK);
    assert_int_not_equal(connect.peer.id, probe.peer.id);

    start_send(nothing(client), .peer = probe.peer, .refusal = QS_STALE);
    start_recv(nothing(client), .peer = probe.peer, .refusal = QS_STALE);
    start_close(nothing(client), .peer = probe.peer, .refusal = QS_STALE);
    start_send(nothing(client), .peer = {UINT64_C(0x123456789ABCDEF)}, .refusal = QS_STALE);
    start_recv(nothing(client), .message = message, .refusal = QS_STALE);
    assert_status(cancel(probe), QS_STALE);
    assert_true(is_pending(receive));
}

BASIC_TEST(operation_beyond_the_limit_is_refused_until_a_slot_is_free)
{
    struct op receives[4];

    open_worker(client, QS_WORKER_OPTIONS(.max_operations = COUNT_OF(receives)));
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        receives[i] = start_recv(nothing(client), .peer = QS_ANY_PEER);
    }
    start_recv(nothing(client), .peer = QS_ANY_PEER, .refusal = QS_AGAIN);

    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        assert_status(cancel(receives[i]), QS_OK);
        expect(receives[i], QS_CANCELLED);
    }
    expect(start_recv(nothing(client), .peer = QS_ANY_PEER, .timeout_ns = 1), QS_TIMED_OUT);
}
