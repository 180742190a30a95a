/* An address is refused in one printable line, or else it formats and parses again as itself. */
#include "fuzz.h"

static void expect_parses_as(const char *text, const struct address *expected, bool same_host)
{
    struct address again[QS_MAX_LANES];
    unsigned count = 0;

    assert_ok(address_parse_list(text, again, &count));
    assert_int_equal(count, 1);
    assert_int_equal(again->transport, expected->transport);
    assert_int_equal(again->port, expected->port);
    if (same_host)
        assert_string_equal(again->host, expected->host);
}

/* The library formats endpoints, and only a name for shared memory or a numeric host makes one. */
static void check_endpoint(const struct address *address)
{
    char text[ENDPOINT_TEXT_BYTES];
    struct endpoint endpoint;
    union ip_address ip;
    const char *why = NULL;

    if (address->transport == QS_TRANSPORT_SHM) {
        endpoint = endpoint_named(address->host);
        expect_parses_as(endpoint_format(&endpoint, text), address, true);
    } else if (os_resolve(address->host, true, &ip, 1, &why) == 1) {
        ip_set_port(&ip, address->port);
        endpoint = endpoint_at(address->transport, &ip);
        expect_parses_as(endpoint_format(&endpoint, text), address, false);
    }
}

static void check_address(const struct address *address)
{
    char text[QS_ADDRESS_BYTES];
    bool best = address->transport == QS_TRANSPORT_NONE;
    bool bracketed = strchr(address->host, ':') != NULL;

    assert_in_range(strnlen(address->host, sizeof(address->host)), 1, ADDRESS_MAX_HOST_BYTES);
    check_endpoint(address);
    if (address->transport == QS_TRANSPORT_SHM)
        return;
    (void)snprintf(text, sizeof(text), "%s%s%s%s%s:%u",
                   best ? "" : qs_transport_name(address->transport), best ? "" : "://",
                   bracketed ? "[" : "", address->host, bracketed ? "]" : "", address->port);
    expect_parses_as(text, address, true);
}

bool target_run(struct input *input)
{
    struct address addresses[QS_MAX_LANES];
    char *text = sim_alloc(input->left + 1);
    unsigned count = 0;

    take_bytes(input, text, input->left);
    qs_status status = address_parse_list(text, addresses, &count);
    sim_free(text);
    if (status != QS_OK) {
        assert_status(status, QS_BAD_ADDRESS);
        assert_in_range(strlen(qs_last_error()), 1, QS_TEXT_BYTES - 1);
        for (const char *next = qs_last_error(); *next; next++)
            assert_in_range(*next, ' ', '~');
        return false;
    }
    assert_in_range(count, 1, QS_MAX_LANES);
    for (unsigned i = 0; i < count; i++)
        check_address(&addresses[i]);
    return true;
}

static void put_one_of(struct seed *seed, const char *const *texts, size_t count)
{
    const char *text = texts[sim_random_below(count)];

    put_bytes(seed, text, strlen(text));
}

void target_seed(struct seed *seed)
{
    static const char *const schemes[] = {"", "", " ", "tcp://", "rdma://", "TCP://"};
    static const char *const hosts[] = {"10.0.0.1", "localhost",    "a-b_c.example",
                                        "[::1]",    "[fe80::1%lo]", "[::ffff:1.2.3.4]",
                                        "0.0.0.0"};
    static const char *const ports[] = {":0", ":7471", ":65535", ":00080", ":1 ", ":65536"};
    static const char *const names[] = {"shm://a", "shm://cache-0.a_b"};

    do {
        if (seed->size > 0)
            put_byte(seed, ',');
        if (sim_one_in(4)) {
            put_one_of(seed, names, COUNT_OF(names));
        } else {
            put_one_of(seed, schemes, COUNT_OF(schemes));
            put_one_of(seed, hosts, COUNT_OF(hosts));
            put_one_of(seed, ports, COUNT_OF(ports));
        }
    } while (!sim_one_in(3));
}
