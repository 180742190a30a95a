/*
 * A request to a cache's node is refused, or else its keys are sound and encode to the same bytes.
 */
#include "fuzz.h"
#include "services/cache/wire.h"

static void check_keys(const qs_incoming *call, const struct call_header *header,
                       struct key_reader *keys)
{
    uint8_t *again = sim_alloc(call->attachment_size);
    uint8_t *next = name_encode(keys->key.space, again);

    for (uint64_t i = 0; i < header->count; i++) {
        key_reader_next(keys);
        assert_in_range(keys->key.name.size, 1, QS_MAX_BLOCK_KEY_BYTES);
        assert_in_range(keys->size, 1, QS_MAX_BLOCK_BYTES);
        assert_int_equal(keys->key.digest, key_digest(space_seed(keys->key.space), keys->key.name));
        next = name_encode(keys->key.name, next);
        if (keys->has_sizes) {
            wire_store(next, keys->size);
            next += 8;
        }
    }
    assert_int_equal(next - again, call->attachment_size);
    assert_memory_equal(again, call->attachment, call->attachment_size);
    sim_free(again);
}

/* The input is whether it is a put, the body's size, the body and the attachment. */
bool target_run(struct input *input)
{
    bool is_put = take_byte(input) & 1;
    qs_incoming call = {.size = take_byte(input)};
    void *body = sim_alloc(call.size);
    struct key_reader keys;
    struct call_header header;

    take_bytes(input, body, call.size);
    call.body = body;
    call.attachment_size = input->left;
    call.attachment = input->left > 0 ? sim_alloc(input->left) : NULL;
    if (call.attachment)
        take_bytes(input, call.attachment, call.attachment_size);
    qs_status status = call_header_decode(&call, is_put, &header, &keys);
    if (status != QS_OK)
        assert_status(status, QS_BROKEN);
    else if (call.attachment)
        check_keys(&call, &header, &keys);
    else
        assert_int_equal(header.count, 0);
    sim_free(call.attachment);
    sim_free(body);
    return status == QS_OK;
}

static void put_name(struct seed *seed)
{
    uint64_t size = sim_one_in(8) ? QS_MAX_BLOCK_KEY_BYTES : sim_random_below(20);

    put_byte(seed, size);
    while (size-- > 0)
        put_byte(seed, sim_random());
}

void target_seed(struct seed *seed)
{
    const struct call_header header = {1, QS_SECOND, sim_random_below(6)};
    bool is_put = sim_one_in(2);
    size_t body_size = is_put ? PUT_HEADER_BYTES : HEADER_BYTES;
    uint8_t bytes[PUT_HEADER_BYTES] = {0};

    call_header_encode(&header, bytes);
    put_byte(seed, is_put);
    put_byte(seed, body_size);
    put_bytes(seed, bytes, body_size);
    put_name(seed);
    for (uint64_t i = 0; i < header.count; i++) {
        put_name(seed);
        wire_store(bytes, QS_MAX_BLOCK_BYTES + sim_one_in(16));
        put_bytes(seed, bytes, is_put ? 8 : 0);
    }
}
