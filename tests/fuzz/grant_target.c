/* A portable grant is refused, or else it is within the limits and encodes to the same bytes. */
#include "fuzz.h"
#include "wire/ticket.h"

static void check_import(const uint8_t *bytes, const qs_remote *remote, uint64_t before_ns)
{
    uint8_t again[QS_GRANT_BYTES];
    struct ticket ticket;

    assert_true(ticket_decode(bytes, &ticket));
    assert_int_equal(remote->access, ticket.access);
    ticket.access = (unsigned)(wire_load(bytes) >> 32);
    assert_int_equal(remote->access, ticket.access & KNOWN_ACCESS);
    ticket_encode(&ticket, again);
    assert_memory_equal(again, bytes, sizeof(again));
    assert_true(remote->size <= QS_MAX_SIZE);
    assert_int_equal(remote->size, ticket.size);
    assert_memory_equal(remote->token, &ticket.token, sizeof(remote->token));
    assert_in_range(remote->expires_ns, add_saturating(before_ns, ticket.lifetime_ns),
                    add_saturating(sim_now_ns(), ticket.lifetime_ns));
}

bool target_run(struct input *input)
{
    qs_remote remote;
    struct ticket ticket;

    sim_open(1, NULL);
    sim_run_until(sim_now_ns() + QS_SECOND);
    sim_enter(sim_process_start(0));
    uint64_t before_ns = sim_now_ns();
    qs_status status = qs_grant_import(input->bytes, input->left, &remote);
    if (status == QS_OK) {
        assert_int_equal(input->left, QS_GRANT_BYTES);
        check_import(input->bytes, &remote, before_ns);
    } else {
        assert_status(status, QS_INVALID);
        assert_false(input->left == QS_GRANT_BYTES && ticket_decode(input->bytes, &ticket));
    }
    sim_process_exit(sim_enter(NULL));
    sim_close();
    return status == QS_OK;
}

void target_seed(struct seed *seed)
{
    struct ticket ticket = {.access = (unsigned)sim_random_below(5)};
    uint8_t bytes[QS_GRANT_BYTES];

    ticket.token.handle = sim_random();
    ticket.token.secret[0] = sim_random();
    ticket.size = sim_one_in(2) ? sim_random_below(QS_MAX_SIZE) : QS_MAX_SIZE + sim_one_in(2);
    ticket.lifetime_ns = sim_one_in(2) ? sim_random_below(QS_SECOND) : QS_FOREVER - sim_one_in(2);
    ticket_encode(&ticket, bytes);
    put_bytes(seed, bytes, sizeof(bytes) - sim_one_in(16));
}
