#include "fixture.h"
#include "wire/address.h"

#include <quiesce/system.h>

static struct address parsed[QS_MAX_LANES];
static unsigned count;

static qs_status parse(const char *text)
{
    return address_parse_list(text, parsed, &count);
}

static qs_status parse_long(const char *before, size_t letters, const char *after)
{
    char filler[QS_ADDRESS_BYTES] = "";
    char text[2 * QS_ADDRESS_BYTES];

    memset(filler, 'a', letters);
    snprintf(text, sizeof(text), "%s%s%s", before, filler, after);
    return parse(text);
}

UNIT_TEST(address_list_takes_every_form)
{
    static const struct address expected[] = {{QS_TRANSPORT_NONE, 0, "a-b.c"},
                                              {QS_TRANSPORT_TCP, 65535, "127.0.0.1"},
                                              {QS_TRANSPORT_RDMA, 7, "fe80::1%eth0"},
                                              {QS_TRANSPORT_SHM, 0, "my_name.1"}};

    assert_int_equal(parse("a-b.c:0, TCP://127.0.0.1:65535 ,rdma://[fe80::1%eth0]:007,"
                           "shm://my_name.1"),
                     QS_OK);
    assert_int_equal(count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_int_equal(parsed[i].transport, expected[i].transport);
        assert_int_equal(parsed[i].port, expected[i].port);
        assert_string_equal(parsed[i].host, expected[i].host);
    }
}

UNIT_TEST(address_can_be_checked_with_no_worker)
{
    assert_int_equal(qs_address_check("no-such-host:1,shm://a"), QS_OK);
    assert_fails(qs_address_check("a:1,b"), QS_BAD_ADDRESS, "the port is missing");
    assert_fails(qs_address_check(NULL), QS_INVALID, "NULL");
}

UNIT_TEST(bad_address_gets_its_cause_and_the_forms_that_work)
{
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"a:1, ", "it is empty"},
        {"udp://a:1", "the scheme is unknown"},
        {"tcpx://a:1", "the scheme is unknown"},
        {"://a:1", "the scheme is unknown"},
        {"shm://", "a name is 1 to 80"},
        {"shm://a/b", "a name is 1 to 80"},
        {"a", "the port is missing"},
        {"[::1]", "the port is missing"},
        {":1", "the host is missing"},
        {"a:", "the port is not a number"},
        {"a:-1", "the port is not a number"},
        {"a:65536", "the port is not a number"},
        {"a:4294967297", "the port is not a number"},
        {"::1:80", "needs brackets"},
        {"[::1:80", "brackets must hold"},
        {"[a]:80", "brackets must hold"},
        {"a\n%s:1", "\"a?%s:1\": the host has a character"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(parse(cases[i][0]), QS_BAD_ADDRESS, cases[i][1]);
        assert_contains(qs_last_error(), "; use HOST:PORT");
    }
    assert_fails(parse(NULL), QS_INVALID, "is NULL");
}

UNIT_TEST(address_limits_are_exact)
{
    assert_int_equal(parse_long("", ADDRESS_MAX_HOST_BYTES, ":1"), QS_OK);
    assert_fails(parse_long("", ADDRESS_MAX_HOST_BYTES + 1, ":1"), QS_BAD_ADDRESS, "253 bytes");
    assert_int_equal(parse_long("shm://", ADDRESS_MAX_NAME_BYTES, ""), QS_OK);
    assert_fails(parse_long("shm://", ADDRESS_MAX_NAME_BYTES + 1, ""), QS_BAD_ADDRESS, "1 to 80");
    assert_fails(parse_long("", QS_ADDRESS_BYTES - 3, ":1"), QS_BAD_ADDRESS, "or shm://NAME");
    assert_fails(parse_long("", QS_ADDRESS_BYTES - 2, ":1"), QS_BAD_ADDRESS, "over 1023 bytes");
    assert_int_equal(parse("a:1,a:2,a:3,a:4,a:5,a:6,a:7,a:8"), QS_OK);
    assert_fails(parse("a:1,a:2,a:3,a:4,a:5,a:6,a:7,a:8,a:9"), QS_BAD_ADDRESS, "at most 8");
}

UNIT_TEST(random_text_is_an_address_or_a_clear_error)
{
    static const char *const pieces[] = {"tcp://", "shm://", "[", "]", ":",  "::",  ",",
                                         " ",      "a",      "1", "%", ":1", "\xff"};
    unsigned accepted = 0;

    for (int step = 0; step < 100000; step++) {
        char text[64] = "";
        char *end = text;
        for (uint64_t left = sim_random_below(8); left > 0; left--)
            end = stpcpy(end, pieces[sim_random_below(COUNT_OF(pieces))]);
        qs_status status = parse(text);
        accepted += status == QS_OK;
        if (status == QS_OK)
            assert_non_null(strstr(text, parsed[count - 1].host));
        else
            assert_fails(status, QS_BAD_ADDRESS, "bad address");
    }
    assert_true(accepted > 100);
}

static void assert_formats(struct endpoint endpoint, const char *expected)
{
    char text[ENDPOINT_TEXT_BYTES];

    assert_string_equal(endpoint_format(&endpoint, text), expected);
    assert_int_equal(parse(text), QS_OK);
    assert_int_equal(parsed[0].transport, endpoint.transport);
}

UNIT_TEST(endpoint_is_written_as_the_parser_reads_it)
{
    union ip_address four = sim_address(1, 2);
    union ip_address six = {.v6 = {.sin6_family = AF_INET6}};

    assert_true(ip_is_wildcard(&six) && !ip_is_loopback(&six));
    assert_true(!ip_is_wildcard(&four) && !ip_is_loopback(&four));
    six.v6.sin6_addr = in6addr_loopback;
    assert_true(!ip_is_wildcard(&six) && ip_is_loopback(&six));
    ip_set_port(&four, 80);
    ip_set_port(&six, 65535);
    assert_formats(endpoint_at(QS_TRANSPORT_NONE, &four), "10.0.2.2:80");
    assert_formats(endpoint_at(QS_TRANSPORT_TCP, &six), "tcp://[::1]:65535");
    six.v6.sin6_scope_id = 3;
    assert_formats(endpoint_at(QS_TRANSPORT_RDMA, &six), "rdma://[::1%3]:65535");
    assert_formats(endpoint_named("here"), "shm://here");
}
