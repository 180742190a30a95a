/* Grants: who may use them, and how they end. */
#include "contract.h"

static qs_remote export_and_import(struct op grant)
{
    uint8_t bytes[QS_GRANT_BYTES];
    qs_remote remote;

    assert_status(export_grant(grant, bytes), QS_OK);
    assert_status(qs_grant_import(bytes, sizeof bytes, &remote), QS_OK);
    return remote;
}

TEST(grant_of_many_ranges_is_one_run_of_bytes)
{
    connect_pair();
    struct buffer local = new_buffer(client, POOL, large_size(), CANARY);

    for (enum memory memory = POOL; memory < MEMORY_KINDS; memory++) {
        struct buffer granted = new_buffer(server, memory, large_size(), CANARY);

        granted = scattered(granted, scaled(5000, 100));
        fill(granted, PAYLOAD);
        qs_remote remote = lend(granted);
        expect(start_read(part(local, 0, 50000), .remote = remote, .offset = 12345), QS_OK);
        assert_true(holds(part(local, 0, 50000), PAYLOAD + 12345));

        fill(local, OTHER_PAYLOAD);
        expect(start_write(local, .remote = remote), QS_OK);
        assert_true(holds(granted, OTHER_PAYLOAD));
    }
}

TEST(grant_to_any_peer_serves_each_and_is_revoked_for_all)
{
    connect_pair();
    struct op grant = start_grant(new_buffer(server, POOL, 5000, PAYLOAD), .peer = QS_ANY_PEER);
    qs_remote remote = export_and_import(grant);
    join(bystander, QS_WORKER_OPTIONS());
    struct buffer locals[] = {new_buffer(client, POOL, 5000, CANARY),
                              new_buffer(bystander, POOL, 5000, CANARY)};

    for (size_t i = 0; i < COUNT_OF(locals); i++) {
        expect(start_read(locals[i], .remote = remote), QS_OK);
        assert_true(holds(locals[i], PAYLOAD));
    }
    take_back(grant);
    for (size_t i = 0; i < COUNT_OF(locals); i++) {
        expect(start_read(locals[i], .remote = remote), QS_REVOKED);
    }
}

TEST(grant_to_one_peer_is_denied_to_another)
{
    connect_pair();
    join(bystander, QS_WORKER_OPTIONS());
    struct buffer granted = new_buffer(server, POOL, 100, PAYLOAD);
    struct buffer local = new_buffer(bystander, POOL, 100, CANARY);
    qs_remote remote = lend(granted);

    expect(start_read(local, .remote = remote), QS_DENIED);
    expect(start_write(local, .remote = remote), QS_DENIED);
    assert_true(holds(local, CANARY));
    assert_true(holds(granted, PAYLOAD));
    expect(start_read(new_buffer(client, POOL, 100, CANARY), .remote = remote), QS_OK);
}

TEST(damaged_grant_gives_no_access)
{
    uint8_t bytes[QS_GRANT_BYTES];
    qs_remote remote;

    connect_pair();
    struct buffer granted = new_buffer(server, POOL, 100, PAYLOAD);
    struct buffer local = new_buffer(client, POOL, 100, CANARY);
    struct op grant = start_grant(granted);
    qs_remote genuine = share(grant, client);

    assert_status(export_grant(grant, bytes), QS_OK);
    assert_status(qs_grant_import(bytes, sizeof bytes - 1, &remote), QS_INVALID);
    memset(bytes, 0xFF, sizeof bytes);
    assert_status(qs_grant_import(bytes, sizeof bytes, &remote), QS_INVALID);

    for (size_t i = 0; i < COUNT_OF(remote.token); i++) {
        remote = genuine;
        remote.token[i] ^= UINT64_C(1) << 9;
        assert_true(await(start_read(local, .remote = remote)).event.status < QS_OK);
        assert_true(await(start_write(local, .remote = remote)).event.status < QS_OK);
    }
    assert_true(holds(local, CANARY));
    assert_true(holds(granted, PAYLOAD));
    expect(start_read(local, .remote = genuine), QS_OK);
}

TEST(lapsed_grant_never_gives_the_bytes_that_replace_it)
{
    connect_pair();
    struct buffer block = new_buffer(server, POOL, 5000, PAYLOAD);
    struct buffer local = new_buffer(client, POOL, 5000, CANARY);
    struct op grant = start_grant(block);
    qs_remote believed_endless = share(grant, client);
    expect(start_read(local, .remote = believed_endless), QS_OK);

    assert_status(renew(grant, SHORT_NS), QS_OK);
    expect(grant, QS_EXPIRED);
    fill(block, OTHER_PAYLOAD);

    expect(start_read(local, .remote = believed_endless), QS_EXPIRED);
    assert_status(renew(grant, QS_FOREVER), QS_STALE);
}

TEST(holder_goes_by_the_lifetime_that_it_imported_and_renewal_extends_it)
{
    const uint64_t lifetime_ns = 300 * QS_MS;

    connect_pair();
    struct buffer block = new_buffer(server, POOL, 100, PAYLOAD);
    struct buffer local = new_buffer(client, POOL, 100, CANARY);
    set_polling(server, false);
    struct op grant = start_grant(block, .timeout_ns = lifetime_ns);
    qs_remote first = export_and_import(grant);
    assert_status(renew(grant, 100 * QS_SECOND), QS_OK);
    set_polling(server, true);
    assert_true(first.expires_ns <= qs_now_ns() + lifetime_ns);

    expect(start_grant(new_buffer(server, POOL, 1, PAYLOAD), .timeout_ns = lifetime_ns),
           QS_EXPIRED);
    start_read(local, .remote = first, .refusal = QS_EXPIRED);
    expect(start_read(local, .remote = share(grant, client)), QS_OK);
    assert_true(holds(local, PAYLOAD));
}

TEST(ending_grant_can_be_neither_exported_nor_renewed)
{
    uint8_t bytes[QS_GRANT_BYTES];

    connect_pair();
    struct op grant = start_grant(new_buffer(server, POOL, 100, PAYLOAD));
    set_polling(server, false);

    assert_status(revoke_grant(grant), QS_OK);
    assert_status(export_grant(grant, bytes), QS_REVOKED);
    assert_status(renew(grant, QS_FOREVER), QS_REVOKED);
    expect(grant, QS_REVOKED);
    assert_status(export_grant(grant, bytes), QS_STALE);
    assert_status(revoke_grant(grant), QS_STALE);
}

TEST(revoked_grant_is_safe_from_a_stalled_writer)
{
    connect_pair();
    struct buffer target = new_buffer(server, POOL, large_size(), CANARY);
    struct buffer source = new_buffer(client, POOL, large_size(), PAYLOAD);
    struct op grant = start_grant(target, .access = QS_ACCESS_WRITE);
    qs_remote remote = share(grant, client);
    struct op innocent = start_send(source, .tag = 1);
    struct op write = start_write(endless(source), .remote = remote);
    await_first_bytes(target);
    freeze(client);

    take_back(grant);
    fill(target, CANARY);
    thaw(client);
    expect(write, QS_REVOKED);

    struct buffer destination = new_buffer(server, POOL, large_size(), CANARY);
    expect(start_recv(destination, .tag = 1), QS_OK);
    expect(innocent, QS_OK);
    assert_true(holds(destination, PAYLOAD));
    assert_true(holds(target, CANARY));
}

#define POOL_BYTES (4 * MIB)

/* Stops a holder in mid-read, takes the grant back, and reuses the whole pool. */
static struct op reclaim_pool_from(void (*stop)(struct side *))
{
    open_server(QS_WORKER_OPTIONS(.pool_bytes = POOL_BYTES));
    join(client, QS_WORKER_OPTIONS());
    struct buffer block = new_buffer(server, POOL, large_size(), PAYLOAD);
    struct buffer local = new_buffer(client, POOL, large_size(), CANARY);
    struct op grant = start_grant(block);
    struct op read = start_read(endless(local), .remote = share(grant, client));
    await_first_bytes(local);
    set_polling(server, false); /* Or it may see the holder's death before it revokes. */
    stop(client);

    assert_status(release(block), QS_BUSY);
    take_back(grant);
    set_polling(server, true);
    assert_status(release(block), QS_OK);
    assert_int_equal(stats(server).pool_used_bytes, 0);
    new_buffer(server, POOL, POOL_BYTES - KIB, OTHER_PAYLOAD);
    return read;
}

TEST(revocation_needs_no_help_from_a_frozen_holder)
{
    struct op read = reclaim_pool_from(freeze);

    thaw(client);
    expect(read, QS_REVOKED);
}

TEST(revocation_needs_no_help_from_a_dead_holder)
{
    reclaim_pool_from(kill_side);
    await_stat(server, lanes, 0, 0);
}
