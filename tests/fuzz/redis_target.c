/* A directory's address is refused without being repeated, or else its parts are within limits. */
#include "fuzz.h"
#include "services/cache/redis/redis.h"

bool target_run(struct input *input)
{
    struct redis_address address;
    char refusal[QS_TEXT_BYTES];
    char *text = sim_alloc(input->left + 1);

    take_bytes(input, text, input->left);
    /* A refusal may depend on whether TLS was asked for, and on nothing else in the text. */
    bool wants_tls = strncmp(text, DIRECTORY_TLS_SCHEME, strlen(DIRECTORY_TLS_SCHEME)) == 0;
    assert_status(redis_address_parse(wants_tls ? DIRECTORY_TLS_SCHEME : "", &address),
                  QS_BAD_ADDRESS);
    (void)snprintf(refusal, sizeof(refusal), "%s", qs_last_error());
    qs_status status = redis_address_parse(text, &address);
    if (status == QS_OK) {
        assert_in_range(strnlen(address.host, REDIS_TEXT_BYTES), 1, REDIS_TEXT_BYTES - 1);
        assert_true(strnlen(address.user, REDIS_TEXT_BYTES) < REDIS_TEXT_BYTES);
        assert_true(strnlen(address.password, REDIS_TEXT_BYTES) < REDIS_TEXT_BYTES);
        assert_int_equal(address.has_password, strchr(text, '@') != NULL);
        assert_in_range(address.port, 1, UINT16_MAX);
        assert_true(address.database <= UINT16_MAX);
    } else {
        assert_status(status, QS_BAD_ADDRESS);
        assert_string_equal(qs_last_error(), refusal);
    }
    sim_free(text);
    return status == QS_OK;
}

void target_seed(struct seed *seed)
{
    static const char *const parts[][4] = {{"", ":secret@", "user:p%40ss@", "%00@"},
                                           {"localhost", "10.0.0.1", "[::1]", "a%2"},
                                           {"", ":6379", ":65535", ":65536"},
                                           {"", "/", "/15", "/4294967296"}};
    const char *scheme = sim_one_in(8) ? DIRECTORY_TLS_SCHEME : DIRECTORY_SCHEME;

    put_bytes(seed, scheme, strlen(scheme));
    for (size_t left = sim_one_in(8) ? REDIS_TEXT_BYTES - sim_random_below(12) : 0; left > 0;
         left--)
        put_byte(seed, 'x');
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *part = parts[i][sim_random_below(COUNT_OF(parts[i]))];

        put_bytes(seed, part, strlen(part));
    }
}
