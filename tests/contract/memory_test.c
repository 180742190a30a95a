/* The pool and registered memory: limits, forks and addresses that are used again. */
#include "contract.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define POOL_BYTES (2 * MIB)

static void exhaust_pool_step(void *unused)
{
    void *buffers[POOL_BYTES / (64 * KIB)];
    void *spare = NULL;
    size_t count = 0;

    (void)unused;
    while (count < COUNT_OF(buffers) && qs_alloc(worker, 64 * KIB, &buffers[count]) == QS_OK) {
        count++;
    }
    assert_in_range(count, 1, COUNT_OF(buffers) - 1);
    assert_status(qs_alloc(worker, 64 * KIB, &spare), QS_AGAIN);
    assert_status(qs_alloc(worker, POOL_BYTES, &spare), QS_AGAIN);
    assert_status(qs_alloc(worker, POOL_BYTES + 1, &spare), QS_TOO_BIG);
    assert_status(qs_alloc(worker, SIZE_MAX, &spare), QS_TOO_BIG);

    assert_status(qs_free(worker, buffers[0]), QS_OK);
    assert_status(qs_alloc(worker, 64 * KIB, &buffers[0]), QS_OK);
    while (count > 0) {
        assert_status(qs_free(worker, buffers[--count]), QS_OK);
    }
}

TEST(full_pool_tells_try_again_from_never_and_harms_no_fetch)
{
    connect_pair(.pool_bytes = POOL_BYTES, .pool_step_bytes = 512 * KIB);
    struct buffer staging = new_buffer(client, HOST_POOL, 400 * KIB, CANARY);
    qs_remote remote = lend(new_buffer(server, POOL, 400 * KIB, PAYLOAD));
    set_polling(client, false);
    struct op fetch = start_read(staging, .remote = remote);

    run_step(client, exhaust_pool_step, NULL, 0);
    assert_true(is_pending(fetch));

    expect(fetch, QS_OK);
    assert_true(holds(staging, PAYLOAD));
    assert_int_equal(stats(client).lane_failures, 0);
}

TEST(pool_that_grows_after_connecting_works_like_the_rest)
{
    connect_pair(.pool_step_bytes = 128 * KIB);
    for (size_t seed = 0; seed < 6; seed++) {
        struct buffer destination = new_buffer(server, POOL, 100 * KIB, CANARY);

        start_send(new_buffer(client, POOL, 100 * KIB, seed));
        expect(start_recv(destination), QS_OK);
        assert_true(holds(destination, seed));
    }
}

static size_t resident_bytes(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");

    assert_true(file != NULL && fgets(line, sizeof line, file) != NULL);
    assert_int_equal(fclose(file), 0);
    return strtoul(strchr(line, ' '), NULL, 10) * (size_t)getpagesize();
}

static void measure_step(void *bytes)
{
    *(size_t *)bytes = resident_bytes();
}

static size_t resident(struct side *side)
{
    size_t bytes = 0;

    RUN(side, measure_step, &bytes);
    return bytes;
}

static void await_shrinking_step(void *bytes)
{
    WAIT_UNTIL(resident_bytes() < *(size_t *)bytes);
}

TEST_WHERE(variant.transport == QS_TRANSPORT_SHM && !variant.uses_gpu,
           freed_pool_gives_its_pages_back_also_where_a_peer_has_read_them)
{
    connect_pair();
    struct buffer large = new_buffer(server, POOL, 96 * MIB, PAYLOAD);
    struct buffer room = new_buffer(client, HEAP, 4 * MIB, CANARY);
    struct op grant = start_grant(large);
    qs_remote remote = share(grant, client);

    for (size_t offset = 0; offset < large.size; offset += room.size) {
        expect(start_read(room, .remote = remote, .offset = offset), QS_OK);
    }
    take_back(grant);
    size_t at_owner = resident(server) - 80 * MIB;
    size_t at_reader = resident(client) - 80 * MIB;
    assert_status(release(large), QS_OK);
    assert_true(resident(server) < at_owner);
    if (!(variant.worker_flags & QS_NO_POOL_MAPPING)) {
        RUN(client, await_shrinking_step, &at_reader);
    }

    /* The next chunk has the same addresses. */
    expect(start_read(room, .remote = lend(new_buffer(server, POOL, room.size, OTHER_PAYLOAD))),
           QS_OK);
    assert_true(holds(room, OTHER_PAYLOAD));
}

/* The child uses the buffer, and the bytes that share its first and last pages. */
static void fork_step(void *argument)
{
    const struct buffer *buffer = argument;
    struct buffer with_neighbours = {self, buffer->address - 32, buffer->size + 64};
    int status = -1;

    pid_t child = fork();
    if (child == 0) {
        fill(with_neighbours, OTHER_PAYLOAD);
        _exit(holds(with_neighbours, OTHER_PAYLOAD) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(fork_in_mid_transfer_beside_an_unaligned_region_harms_neither_process)
{
    connect_pair();
    struct buffer source = new_buffer(client, REGISTERED, large_size(), PAYLOAD);
    struct buffer destination = new_buffer(server, REGISTERED, large_size(), CANARY);
    struct op send = start_send(source);
    expect(start_probe(nothing(server)), QS_OK);
    set_polling(client, false);
    set_polling(server, false);
    struct op receive = start_recv(destination);

    RUN(client, fork_step, &source);
    RUN(server, fork_step, &destination);
    assert_true(is_pending(send) && is_pending(receive));
    set_polling(client, true);

    expect(receive, QS_OK);
    set_polling(server, true);
    expect(send, QS_OK);
    assert_true(holds(destination, PAYLOAD));
    assert_int_equal(stats(client).lane_failures, 0);
}

struct mapping {
    struct buffer buffer;
    qs_region region;
    bool wants_region;
};

static void unmap_step(void *argument)
{
    struct mapping *mapping = argument;

    if (mapping->region.id != 0) {
        assert_status(qs_deregister(worker, mapping->region), QS_OK);
        mapping->region.id = 0;
    }
    if (mapping->buffer.address != NULL) {
        assert_int_equal(munmap(mapping->buffer.address, mapping->buffer.size), 0);
    }
}

static void remap_step(void *argument)
{
    struct mapping *mapping = argument;
    struct buffer *buffer = &mapping->buffer;
    int placement = buffer->address != NULL ? MAP_FIXED_NOREPLACE : 0;

    unmap_step(mapping);
    buffer->address = mmap(buffer->address, buffer->size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | placement, -1, 0);
    assert_ptr_not_equal(buffer->address, MAP_FAILED);
    if (mapping->wants_region) {
        assert_status(qs_register(worker, buffer->address, buffer->size, NULL, &mapping->region),
                      QS_OK);
    }
}

TEST(memory_mapped_again_at_one_address_gives_fresh_bytes_and_old_grants_fail)
{
    struct mapping mapping = {{server, NULL, 68 * KIB}};
    qs_remote first = {0};
    qs_remote previous = {0};

    connect_pair();
    struct buffer local = new_buffer(client, POOL, mapping.buffer.size, CANARY);
    for (size_t round = 0; round < scaled(1000, 12); round++) {
        mapping.wants_region = round % 2 == 1;
        RUN(server, remap_step, &mapping);
        fill(mapping.buffer, round);

        struct op send = start_send(mapping.buffer);
        expect(start_recv(local), QS_OK);
        expect(send, QS_OK);
        assert_true(holds(local, round));

        struct op grant = start_grant(mapping.buffer);
        qs_remote remote = share(grant, client);
        expect(start_read(part(local, 0, 100), .remote = remote, .offset = 9), QS_OK);
        assert_true(holds(part(local, 0, 100), round + 9));
        if (round == 0) {
            first = remote;
        } else {
            expect(start_read(local, .remote = round % 3 == 0 ? first : previous), QS_REVOKED);
        }
        previous = remote;
        take_back(grant);
    }
    RUN(server, unmap_step, &mapping);
}
