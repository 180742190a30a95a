/*
 * Conversations behind one system prompt, on three nodes, beside one ideal LRU cache of their whole
 * size. A request's hits are the blocks of its chain before the first that is missing.
 */
#include "cluster.h"

#define NODES 3
#define BLOCK_BYTES 64
#define CAPACITY 600
#define PROMPT_BLOCKS 8
#define CONVERSATIONS 60
#define REQUESTS 6000
#define LONGEST_CHAIN 128
/* A conversation ends after a turn once in so many. */
#define MEAN_TURNS 7

struct chain {
    size_t count;
    unsigned keys[LONGEST_CHAIN];
};

struct ideal {
    unsigned now;
    unsigned keys[CAPACITY]; /* Zero for none. */
    unsigned used_at[CAPACITY];
};

/* The trace has a generator of its own, so that it is the same whatever the cache does. */
static unsigned draw(uint64_t *state, unsigned limit)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (unsigned)(*state >> 33) % limit;
}

static void grow(struct chain *chain, size_t count, unsigned *last_key)
{
    while (count-- > 0 && chain->count < LONGEST_CHAIN)
        chain->keys[chain->count++] = ++*last_key;
}

static size_t ideal_serve(struct ideal *ideal, const struct chain *chain)
{
    size_t hits = 0;

    for (size_t i = 0; i < chain->count; i++) {
        size_t place = 0;

        for (size_t each = 0; each < CAPACITY && ideal->keys[place] != chain->keys[i]; each++) {
            if (ideal->keys[each] == chain->keys[i] || ideal->used_at[each] < ideal->used_at[place])
                place = each;
        }
        hits += ideal->keys[place] == chain->keys[i] && hits == i;
        ideal->keys[place] = chain->keys[i];
        ideal->used_at[place] = ++ideal->now;
    }
    return hits;
}

static size_t run(const struct client *client, cache_call *call, struct batch *batch,
                  const unsigned *keys, size_t count)
{
    batch->list.count = count;
    for (size_t i = 0; i < count; i++)
        batch->list.blocks[i].key = &keys[i];
    assert_ok(batch_run(client, call, batch));
    return batch->outcome->event.data;
}

static size_t cache_serve(const struct client *client, struct batch *batch,
                          const struct chain *chain, bool puts_whole)
{
    size_t known = run(client, qs_cache_prefix, batch, chain->keys, chain->count);
    size_t hits = run(client, qs_cache_fetch, batch, chain->keys, known);
    size_t skipped = puts_whole ? 0 : hits;

    run(client, qs_cache_put, batch, chain->keys + skipped, chain->count - skipped);
    return hits;
}

static void compare_with_ideal(bool puts_whole)
{
    struct holder holders[NODES];
    struct chain *chains = scene_alloc(CONVERSATIONS * sizeof(*chains));
    struct ideal *ideal = scene_alloc(sizeof(*ideal));
    struct chain prompt = {0};
    uint64_t state = sim_random();
    unsigned last_key = 0;
    size_t hits = 0;
    size_t ideal_hits = 0;

    for (unsigned i = 0; i < NODES; i++)
        holders[i] = holder_start(i, CAPACITY / NODES * BLOCK_BYTES, true);
    struct client client = client_start(SIM_DIRECTORY);
    struct batch *batch = batch_new(&client, 0, LONGEST_CHAIN, BLOCK_BYTES);
    grow(&prompt, PROMPT_BLOCKS, &last_key);
    for (unsigned request = 0; request < REQUESTS; request++) {
        struct chain *chain = &chains[draw(&state, CONVERSATIONS)];
        bool begins = chain->count == 0;

        *chain = begins ? prompt : *chain;
        grow(chain, begins ? 4 + draw(&state, 13) : 1 + draw(&state, 8), &last_key);
        ideal_hits += ideal_serve(ideal, chain);
        hits += cache_serve(&client, batch, chain, puts_whole);
        chain->count = draw(&state, MEAN_TURNS) == 0 ? 0 : chain->count;
    }
    print_message("%zu hits, and %zu for the ideal: %.3f\n", hits, ideal_hits,
                  (double)hits / (double)ideal_hits);
    for (unsigned i = 0; i < NODES; i++)
        assert_true(holder_stats(&holders[i]).evictions > CAPACITY);
    assert_true(hits >= ideal_hits);
}

CACHE_TEST_ONCE(three_nodes_hit_as_often_as_one_ideal_lru_when_clients_put_new_blocks, 1)
{
    compare_with_ideal(false);
}

CACHE_TEST_ONCE(three_nodes_hit_as_often_as_one_ideal_lru_when_clients_put_whole_chains, 1)
{
    compare_with_ideal(true);
}
