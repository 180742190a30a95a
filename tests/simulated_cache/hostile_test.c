/* A client and a node that do not keep to the protocol. */
#include "cluster.h"

#include "services/cache/wire.h"

#define BLOCK_BYTES (4 * KIB)
#define BLOCKS 3
#define ROUNDS 150

static const char *const methods[] = {METHOD_PUT,   METHOD_EXISTS,  METHOD_DELETE, METHOD_LEASE,
                                      METHOD_RENEW, METHOD_RELEASE, METHOD_STAT};

static void spoil_sometimes(uint8_t *bytes, size_t size)
{
    if (sim_one_in(3))
        bytes[sim_random_below(size)] = (uint8_t)(sim_one_in(2) ? sim_random() : sim_one_in(2));
}

/* The keys are not those of the honest client, in any namespace. */
static qs_range write_keys(uint8_t *keys, size_t count, bool has_sizes)
{
    uint8_t *next = name_encode((struct name){keys, 0}, keys);

    for (size_t i = 0; i < count; i++) {
        next = name_encode((struct name){&(uint8_t){(uint8_t)sim_random_below(4)}, 1}, next);
        if (has_sizes) {
            wire_store(next, 1 + sim_random_below(BLOCK_BYTES / 2));
            next += 8;
        }
    }
    spoil_sometimes(keys, (size_t)(next - keys));
    return (qs_range){keys, (size_t)(next - keys)};
}

static qs_status call_at_random(const struct pair *pair, const uint8_t *grant)
{
    size_t method = sim_random_below(COUNT_OF(methods));
    size_t count = sim_random_below(BLOCKS + 1);
    const qs_range keys = write_keys(scene_alloc(64), count, method == 0);
    struct outcome *answered = outcome_new(0, 0);
    uint8_t header[PUT_HEADER_BYTES];

    call_header_encode(
        &(struct call_header){sim_random_below(3), sim_one_in(2) ? QS_FOREVER : 0, count}, header);
    memcpy(header + HEADER_BYTES, grant, QS_GRANT_BYTES);
    spoil_sometimes(header, sizeof(header));
    assert_ok(
        qs_call(at(pair->client), pair->to_server,
                &QS_CALL(.method = methods[method], .body = header,
                         .body_size = method == 0 ? PUT_HEADER_BYTES : HEADER_BYTES,
                         .response = scene_alloc(KIB), .response_capacity = sim_one_in(6) ? 8 : KIB,
                         .attachment = &keys, .attachment_count = !sim_one_in(10)),
                &answered->options, NULL));
    return await(answered);
}

CACHE_TEST(node_answers_every_malformed_call_and_keeps_what_others_leased, 1)
{
    struct holder holder = {listener_start(0, 1)};

    assert_ok(holder_open(
        &holder,
        QS_CACHE_SERVER_OPTIONS(.memory_bytes = 2 * BLOCK_BYTES, .max_lease_ns = QS_SECOND),
        false));
    struct pair rogue = pair_connect(node_start(0), holder.node);
    const struct pair reversed = pair_reversed(&rogue);
    struct grant source = grant_start(&reversed, BLOCK_BYTES);
    struct client honest = client_start(holder.node->address);
    struct batch *fetch = batch_new(&honest, 7, 1, BLOCK_BYTES);
    uint8_t grant[QS_GRANT_BYTES];
    unsigned refusals = 0;

    assert_ok(qs_grant_export(at(rogue.client), source.op, grant));
    assert_ok(put_blocks(&honest, 7, 1, BLOCK_BYTES));
    batch_pin(&honest, fetch, 0);
    for (unsigned round = 0; round < ROUNDS; round++) {
        qs_status status = call_at_random(&rogue, grant);

        assert_true(status == QS_OK || status == QS_FAILED || status == QS_TRUNCATED);
        refusals += status == QS_FAILED;
    }
    assert_in_range(refusals, 1, ROUNDS - 1);
    assert_ok(batch_run(&honest, qs_cache_fetch, fetch));
    expect_blocks(fetch);
    RUN_UNTIL(holds_nothing(&holder));
}

/* Its grant is real, and too short for some of the sizes that it claims. */
static void answer_at_random(qs_server *server, const qs_incoming *call)
{
    uint8_t answer[ANSWER_BYTES(BLOCKS + 1)];

    memcpy(answer, call->user, QS_GRANT_BYTES);
    node_state_encode(&(struct node_state){sim_one_in(20) ? sim_random_below(3) : 1}, answer);
    for (size_t i = 0; i <= BLOCKS; i++)
        answer_set(answer, i, sim_one_in(3) ? (qs_status) - (int)sim_random_below(40) : QS_OK,
                   sim_one_in(4) ? (uint32_t)sim_random() * sim_one_in(2)
                                 : sim_random_below(BLOCK_BYTES + 1));
    if (sim_one_in(4))
        answer_set(answer, sim_random_below(BLOCKS), STATUS_DEFERRED, 0);
    spoil_sometimes(answer, sizeof(answer));
    if (sim_one_in(8))
        qs_reply_error(server, call->request, (uint32_t)sim_random_below(40), "\033[31m\n");
    else
        qs_reply(server, call->request,
                 &QS_REPLY(.response = answer,
                           .response_size = ANSWER_BYTES(
                               sim_one_in(3) ? sim_random_below(BLOCKS + 2) : BLOCKS)));
}

static struct node *impostor_start(void)
{
    struct node *node = listener_start(0, 1);
    const qs_range memory = {memset(pool_buffer(node, 2 * BLOCK_BYTES), 0, 2 * BLOCK_BYTES),
                             2 * BLOCK_BYTES};
    uint8_t *exported = scene_alloc(QS_GRANT_BYTES);
    qs_server *server = NULL;
    qs_op grant;

    assert_ok(qs_grant(at(node), QS_ANY_PEER, &memory, 1, QS_ACCESS_READ, NULL, &grant));
    assert_ok(qs_grant_export(at(node), grant, exported));
    assert_ok(qs_server_open(at(node), NULL, &server));
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        assert_ok(qs_server_method(server, methods[i], answer_at_random,
                                   &QS_METHOD_OPTIONS(.user = exported)));
    return node;
}

/* The impostor's memory is all zeros. */
static void check_fetched(const struct batch *batch)
{
    for (size_t i = 0; i < BLOCKS; i++) {
        const qs_block *block = &batch->list.blocks[i];

        if (block->status != QS_OK)
            continue;
        assert_in_range(block->size, 1, BLOCK_BYTES);
        assert_int_equal(((const uint8_t *)block->ranges->address)[block->size - 1], 0);
    }
}

CACHE_TEST(client_ends_every_call_whatever_a_node_answers, 1)
{
    static cache_call *const calls[] = {qs_cache_fetch, qs_cache_fetch, qs_cache_put,
                                        qs_cache_prefix, qs_cache_delete};
    struct client client = client_start(impostor_start()->address);
    struct batch *batch = batch_new(&client, 0, BLOCKS, BLOCK_BYTES);
    unsigned successes = 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        cache_call *call = calls[sim_random_below(COUNT_OF(calls))];

        memset(batch->bytes, CANARY, batch->size);
        successes += batch_run(&client, call, batch) == QS_OK;
        if (call == qs_cache_fetch)
            check_fetched(batch);
    }
    assert_in_range(successes, 1, ROUNDS - 1);
}
