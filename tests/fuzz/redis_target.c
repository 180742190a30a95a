/*
 * The text that the directory reads. An address is refused without being repeated, or else its
 * parts are within limits. A record of the roster is refused, or is the same when written again.
 */
#include "fuzz.h"
#include "services/cache/redis/address.h"
#include "services/cache/redis/record.h"

enum parser {
    PARSER_ADDRESS,
    PARSER_REDIRECTION,
    PARSER_RECORD,
    PARSER_VERSION,
    PARSER_COUNT
};

static bool run_address(const char *text)
{
    struct redis_address address;
    char refusal[QS_TEXT_BYTES];

    assert_status(redis_address_parse("", &address), QS_BAD_ADDRESS);
    (void)snprintf(refusal, sizeof(refusal), "%s", qs_last_error());
    qs_status status = redis_address_parse(text, &address);
    if (status != QS_OK) {
        assert_status(status, QS_BAD_ADDRESS);
        assert_string_equal(qs_last_error(), refusal);
        return false;
    }
    assert_in_range(address.seed_count, 1, REDIS_MAX_SEEDS);
    for (size_t i = 0; i < address.seed_count; i++) {
        assert_in_range(strnlen(address.seeds[i].host, DIRECTORY_HOST_BYTES), 1,
                        DIRECTORY_HOST_BYTES - 1);
        assert_in_range(address.seeds[i].port, 1, UINT16_MAX);
    }
    assert_true(strnlen(address.user, REDIS_USER_BYTES) < REDIS_USER_BYTES);
    assert_true(strnlen(address.password, REDIS_PASSWORD_BYTES) < REDIS_PASSWORD_BYTES);
    assert_true(!address.password[0] || strchr(text, '@'));
    assert_true(address.database <= UINT16_MAX);
    assert_int_equal(address.uses_tls, text[strlen("redis")] == 's');
    return true;
}

static void assert_printable(const char *text, size_t room)
{
    assert_true(strnlen(text, room) < room);
    for (; *text; text++)
        assert_in_range(*text, ' ', '~');
}

static bool run_redirection(const char *text)
{
    struct redis_endpoint endpoint;

    if (!redis_endpoint_parse(text, &endpoint))
        return false;
    assert_printable(endpoint.host, sizeof(endpoint.host));
    assert_in_range(endpoint.port, 1, UINT16_MAX);
    return true;
}

/* The text is a node's address, a line end, and its record. */
static bool run_record(char *text)
{
    char *line_end = strchr(text, '\n');
    char words[RECORD_BYTES];
    char whole[2 * RECORD_BYTES];
    struct record record;
    struct record again;

    if (!line_end)
        return false;
    *line_end = '\0';
    if (!record_parse(text, line_end + 1, &record))
        return false;
    assert_printable(record.member.address, QS_ADDRESS_BYTES);
    assert_printable(record.identity, IDENTITY_BYTES);
    assert_in_range(record.member.worker_count, 1, RECORD_MAX_WORKERS);
    record_format(&record.member, record.identity, words);
    (void)snprintf(whole, sizeof(whole), "1 1 %s", words);
    assert_true(record_parse(text, whole, &again));
    assert_string_equal(again.identity, record.identity);
    assert_int_equal(again.member.id, record.member.id);
    assert_int_equal(again.member.incarnation, record.member.incarnation);
    assert_int_equal(again.member.memory_bytes, record.member.memory_bytes);
    assert_int_equal(again.member.worker_count, record.member.worker_count);
    assert_int_equal(again.member.state, record.member.state);
    return true;
}

static bool run_version(const char *text)
{
    struct roster_version version = version_parse(text);

    assert_true(version.epoch != 0 || version.changes == 0);
    return version.epoch != 0;
}

bool target_run(struct input *input)
{
    enum parser parser = take_byte(input) % PARSER_COUNT;
    char *text = sim_alloc(input->left + 1);

    take_bytes(input, text, input->left);
    bool is_accepted = parser == PARSER_ADDRESS       ? run_address(text)
                       : parser == PARSER_REDIRECTION ? run_redirection(text)
                       : parser == PARSER_RECORD      ? run_record(text)
                                                      : run_version(text);
    sim_free(text);
    return is_accepted;
}

/* Each text is one choice from each of its rows. The last choice of a row is often malformed. */
static const char *const choices[PARSER_COUNT][6][4] = {
    [PARSER_ADDRESS] = {{"redis://", "redis://", "rediss://", "rediss://"},
                        {"", "user:@", "user:p%40ss@", "%00@"},
                        {"localhost", "10.0.0.1", "[::1]", "a%2"},
                        {"", ":6379", ":65535", ":65536"},
                        {"", ",b:1", ",b,b,b,b,b,b,b,b,b,b,b,b,b,b,b", ","},
                        {"", "/", "/15", "/4294967296"}},
    [PARSER_REDIRECTION] = {{"", "10.0.0.1", "::1", "a\033"}, {":1", ":6379", ":65535", ":65536"}},
    [PARSER_RECORD] = {{"10.0.0.1:1\n", "shm://a,tcp://[::1]:2\n", "a:1\n", "\033:1\n"},
                       {"1 2 ", "0 0 ", "18446744073709551615 1 ", "18446744073709551616 1 "},
                       {"a-b/1/2 ", "/ ", "f ", " "},
                       {"1 2 3 ", "0 0 1 ", "9 18446744073709551615 1024 ", "1 2 0 "},
                       {"1 0 0", "65535 2 7", "2 1 0 more", "4294967297 0 0"}},
    [PARSER_VERSION] = {{"1", "7", "18446744073709551615", "0"}, {" 0", " 1", " 99", " -1"}},
};

void target_seed(struct seed *seed)
{
    size_t parser = sim_random_below(PARSER_COUNT);

    put_byte(seed, parser);
    for (size_t row = 0; row < COUNT_OF(choices[parser]) && choices[parser][row][0]; row++) {
        const char *part = choices[parser][row][sim_random_below(4)];

        put_bytes(seed, part, strlen(part));
        for (size_t left = sim_one_in(32) ? DIRECTORY_HOST_BYTES - sim_random_below(12) : 0;
             left > 0; left--)
            put_byte(seed, 'a');
    }
}
