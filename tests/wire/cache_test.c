#include "recording.h"
#include "services/cache/wire.h"

static const struct call_header header = {.lease_id = WORD(1),
                                          .lease_ns = WORD(2),
                                          .count = 2,
                                          .flags = 5,
                                          .worker_count = 3,
                                          .earlier = {WORD(3), WORD(4), WORD(5)}};
static const struct name space = {(const uint8_t *)"model", 5};
static const struct name names[] = {{(const uint8_t *)"a", 1}, {(const uint8_t *)"key", 3}};
static const uint64_t sizes[] = {0x030201, 4096};

UNIT_TEST(cache_methods_keep_their_names)
{
    assert_string_equal(METHOD_PUT, "qs.cache.2.put");
    assert_string_equal(METHOD_EXISTS, "qs.cache.2.exists");
    assert_string_equal(METHOD_DELETE, "qs.cache.2.delete");
    assert_string_equal(METHOD_LEASE, "qs.cache.2.lease");
    assert_string_equal(METHOD_RENEW, "qs.cache.2.renew");
    assert_string_equal(METHOD_RELEASE, "qs.cache.2.release");
    assert_string_equal(METHOD_STAT, "qs.cache.2.stat");
}

UNIT_TEST(cache_request_encodes_to_its_records)
{
    uint8_t bytes[RECORD_MAX_BYTES];

    call_header_encode(&header, bytes);
    assert_recorded("cache-order", bytes, HEADER_BYTES);
    uint8_t *end = name_encode(names[1], name_encode(names[0], name_encode(space, bytes)));
    assert_recorded("cache-keys", bytes, (size_t)(end - bytes));
}

static void check_decoding(const char *body_name, const char *keys_name, bool is_put)
{
    struct record body = recorded(body_name);
    struct record attachment = recorded(keys_name);
    struct record digests = recorded("cache-digests");
    const qs_incoming call = {.body = body.bytes,
                              .size = body.size,
                              .attachment = attachment.bytes,
                              .attachment_size = attachment.size};
    struct key_reader keys;
    struct call_header got;

    assert_int_equal(call_header_decode(&call, is_put, &got, &keys), QS_OK);
    assert_memory_equal(&got, &header, sizeof(header));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        key_reader_next(&keys);
        assert_int_equal(keys.key.name.size, names[i].size);
        assert_memory_equal(keys.key.name.bytes, names[i].bytes, names[i].size);
        assert_int_equal(keys.key.digest, wire_load(digests.bytes + 8 * i));
        if (is_put)
            assert_int_equal(keys.size, sizes[i]);
    }
}

UNIT_TEST(recorded_cache_requests_decode)
{
    check_decoding("cache-order", "cache-keys", false);
    check_decoding("cache-put-order", "cache-put-keys", true);
}

UNIT_TEST(cache_answer_matches_its_record)
{
    const qs_status statuses[] = {QS_OK, QS_NOT_FOUND, STATUS_DEFERRED};
    const struct node_state sent = {.worker_count = 3, .horizon_ns = WORD(1)};
    uint8_t bytes[ANSWER_BYTES(3)] = {0};

    node_state_encode(&sent, bytes);
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        answer_set(bytes, i, statuses[i], i == 0 ? sizes[0] : 0);
    struct record record = assert_recorded("cache-answer", bytes, sizeof(bytes));
    const struct node_state got = node_state_decode(record.bytes);
    assert_memory_equal(&got, &sent, sizeof(sent));
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        assert_int_equal(answer_status(record.bytes, i), statuses[i]);
        assert_int_equal(answer_size(record.bytes, i), i == 0 ? sizes[0] : 0);
    }
}

/* Later figures may follow the recorded ones. */
UNIT_TEST(cache_figures_match_their_record)
{
    /* clang-format off */
    const qs_cache_stats sent = {
        .hits = WORD(1), .misses = WORD(2), .puts = WORD(3), .evictions = WORD(4),
        .expired_leases = WORD(5), .directory_failures = WORD(6), .nodes = WORD(7),
        .listed_nodes = WORD(8), .memory_bytes = WORD(9), .blocks = WORD(10), .bytes = WORD(11),
        .leases = WORD(12), .held_bytes = WORD(13)};
    /* clang-format on */
    struct record record = recorded("cache-figures");
    uint8_t bytes[8 * STAT_WORDS];
    qs_cache_stats got = {0};

    stats_encode(&sent, bytes);
    assert_recorded("cache-figures", bytes, min_u64(record.size, sizeof(bytes)));
    stats_add_encoded(&got, record.bytes, record.size);
    assert_memory_equal(&got, &sent, sizeof(sent));
}
