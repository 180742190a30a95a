/* A worker's options and keys, through the public API. */
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY "0123456789abcdef"
#define NOBODY 65534
#define YEAR_NS (QS_SECOND * 3600 * 24 * 365)
#define FIELD(name) #name, offsetof(qs_worker_options, name), sizeof(((qs_worker_options *)0)->name)

struct limit {
    const char *name;
    size_t offset;
    size_t size;
    uint64_t least;
    uint64_t most;
};

static qs_status try_options(qs_worker_options options)
{
    qs_worker *worker = NULL;
    qs_status status = qs_worker_open(&options, &worker);

    return status == QS_OK ? qs_worker_close(worker) : status;
}

static qs_status try_value(const struct limit *limit, uint64_t value)
{
    qs_worker_options options = QS_WORKER_OPTIONS();
    uint32_t narrow = (uint32_t)value;

    memcpy((char *)&options + limit->offset,
           limit->size == sizeof(narrow) ? (void *)&narrow : (void *)&value, limit->size);
    return try_options(options);
}

UNIT_TEST(each_option_is_taken_at_its_limits_and_named_past_them)
{
    static const struct limit limits[] = {
        {FIELD(lane_timeout_ns), QS_MS, YEAR_NS},
        {FIELD(fence_grace_ns), 1, YEAR_NS},
        {FIELD(pool_step_bytes), 1, 16 * KIB * GIB},
        {FIELD(max_operations), 1, 1 << 22},
        {FIELD(max_peers), 1, 1 << 20},
        {FIELD(unexpected_bytes), 1, QS_MAX_SIZE},
        {FIELD(unexpected_count), 1, 1 << 22},
        {FIELD(eager_bytes), 1, 65792},
        {FIELD(slice_bytes), 64, MIB},
        {FIELD(replay_bytes), 256, GIB},
        {FIELD(queue_depth), 4, 1024},
    };

    for (const struct limit *limit = limits; limit < limits + COUNT_OF(limits); limit++) {
        assert_int_equal(try_value(limit, limit->least), QS_OK);
        assert_int_equal(try_value(limit, limit->most), QS_OK);
        assert_fails(try_value(limit, limit->most + 1), QS_INVALID, limit->name);
        if (limit->least > 1)
            assert_fails(try_value(limit, limit->least - 1), QS_INVALID, "or 0 for the default");
    }
    assert_fails(try_options(QS_WORKER_OPTIONS(.pool_bytes = UINT64_MAX)), QS_INVALID,
                 "pool_bytes");
    assert_fails(try_options(QS_WORKER_OPTIONS(.peer_unexpected_bytes = 1)), QS_INVALID,
                 "peer_unexpected_bytes");
    assert_fails(try_options(QS_WORKER_OPTIONS(.peer_unexpected_count = UINT32_MAX)), QS_INVALID,
                 "peer_unexpected_count");
}

UNIT_TEST(unknown_flags_are_refused)
{
    assert_fails(try_options(QS_WORKER_OPTIONS(.flags = 1 << 24)), QS_INVALID, "0x1000000");
    assert_fails(try_options(QS_WORKER_OPTIONS(.flags = QS_CONFIRM)), QS_INVALID, "0x1 ");
    assert_fails(try_options((qs_worker_options){0}), QS_INVALID, "struct_size");
}

UNIT_TEST(worker_leaves_nothing_open_when_descriptors_run_out)
{
    for (unsigned allowed = 0; allowed < 4; allowed++) {
        allow_descriptors(allowed);
        assert_fails(try_options(QS_WORKER_OPTIONS()), QS_NO_RESOURCES, "ulimit -n");
    }
}

UNIT_TEST(worker_whose_first_list_is_too_long_for_a_name_cannot_add_peers)
{
    char list[QS_ADDRESS_BYTES] = "";
    qs_worker *worker = NULL;
    qs_peer peer;

    for (int i = 0; strlen(list) <= QS_MAX_NAME_BYTES; i++)
        (void)snprintf(list + strlen(list), 100, "%sshm://%040d-%d", i ? "," : "", (int)getpid(),
                       i);
    assert_int_equal(qs_worker_open(NULL, &worker), QS_OK);
    assert_int_equal(qs_listen(worker, list, NULL), QS_OK);
    assert_fails(qs_peer_add(worker, "shm://other", &peer), QS_INVALID, "over 255 bytes");
    assert_int_equal(qs_worker_close(worker), QS_OK);
}

static qs_status try_key_file(size_t size)
{
    static const char bytes[8192];

    return try_options(QS_WORKER_OPTIONS(.key_file = write_file(bytes, size)));
}

UNIT_TEST(key_is_sixteen_to_4096_bytes_from_one_place)
{
    assert_fails(try_key_file(0), QS_INVALID, "shorter than 16 bytes");
    assert_fails(try_key_file(15), QS_INVALID, "quiesce keygen");
    assert_int_equal(try_key_file(16), QS_OK);
    assert_int_equal(try_key_file(4096), QS_OK);
    assert_fails(try_key_file(4097), QS_INVALID, "longer than 4096 bytes");
    assert_fails(try_key_file(8192), QS_INVALID, "longer than 4096 bytes");
    assert_fails(try_options(QS_WORKER_OPTIONS(.key_file = "/")), QS_INVALID, "Is a directory");
    assert_fails(try_options(QS_WORKER_OPTIONS(.key_size = 16)), QS_INVALID, "shorter");
    assert_fails(try_options(QS_WORKER_OPTIONS(.key = KEY, .key_size = 16, .key_file = "/")),
                 QS_INVALID, "set one");
}

UNIT_TEST(key_file_that_is_missing_or_forbidden_says_which)
{
    const char *path = write_file(KEY, strlen(KEY));

    assert_fails(try_options(QS_WORKER_OPTIONS(.key_file = "/proc/self/absent")), QS_NOT_FOUND,
                 "/proc/self/absent");
    assert_int_equal(chmod(path, 0), 0);
    setfsuid(NOBODY); /* Root may read anything. */
    qs_status status = try_options(QS_WORKER_OPTIONS(.key_file = path));
    setfsuid(geteuid());
    assert_int_equal(prctl(PR_SET_DUMPABLE, 1), 0); /* The change of user cleared it. */
    assert_fails(status, QS_DENIED, "Permission denied");
}

/* The status of a connect to a worker that has `key`. */
static qs_status connect_to(const char *key, qs_worker_options options)
{
    char address[QS_ADDRESS_BYTES];
    qs_worker *server = NULL;
    qs_worker *client = NULL;
    qs_event event = {0};
    qs_peer peer;

    assert_int_equal(
        qs_worker_open(&QS_WORKER_OPTIONS(.key = key, .key_size = strlen(key)), &server), QS_OK);
    assert_int_equal(qs_worker_open(&options, &client), QS_OK);
    assert_int_equal(qs_listen(server, "tcp://127.0.0.1:0", address), QS_OK);
    assert_int_equal(qs_connect(client, address, NULL, &peer, NULL), QS_OK);
    while (qs_poll(client, &event, 1) == 0 || event.kind != QS_EVENT_CONNECT)
        qs_poll(server, NULL, 0);
    assert_int_equal(qs_worker_close(client), QS_OK);
    assert_int_equal(qs_worker_close(server), QS_OK);
    return event.status;
}

static qs_status connect_as(qs_worker_options options)
{
    return connect_to(KEY, options);
}

UNIT_TEST(variable_names_the_key_unless_the_options_give_one_or_none)
{
    setenv("QUIESCE_KEY_FILE", write_file(KEY, strlen(KEY)), 1);
    assert_int_equal(connect_as(QS_WORKER_OPTIONS()), QS_OK);
    assert_int_equal(connect_as(QS_WORKER_OPTIONS(.key_file = "")), QS_REFUSED);
    setenv("QUIESCE_KEY_FILE", "/proc/self/absent", 1);
    assert_fails(try_options(QS_WORKER_OPTIONS()), QS_NOT_FOUND, "QUIESCE_KEY_FILE");
    assert_int_equal(connect_as(QS_WORKER_OPTIONS(.key = KEY, .key_size = 16)), QS_OK);
    assert_int_equal(connect_as(QS_WORKER_OPTIONS(.key_file = write_file(KEY, 16))), QS_OK);
    setenv("QUIESCE_KEY_FILE", "", 1);
    assert_int_equal(connect_as(QS_WORKER_OPTIONS()), QS_REFUSED);
}

static qs_worker_options with_file(const char *text)
{
    return QS_WORKER_OPTIONS(.key_file = write_file(text, strlen(text)));
}

UNIT_TEST(key_file_means_the_same_however_an_editor_saves_it)
{
    static const char *const texts[] = {KEY,
                                        KEY "\n",
                                        KEY "\r\n",
                                        KEY "\n\n",
                                        KEY " \t\r\n \r\n",
                                        "\n  " KEY,
                                        "\xEF\xBB\xBF" KEY "\r\n"};

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_int_equal(connect_as(with_file(texts[i])), QS_OK);
    assert_int_equal(connect_to(KEY "\n" KEY, with_file(KEY " \r\n\r\n  " KEY "\r\n")), QS_OK);
    assert_int_equal(connect_as(with_file("01234567 89abcdef")), QS_REFUSED);
    assert_int_equal(connect_as(with_file(KEY "\n.")), QS_REFUSED);
}

UNIT_TEST(same_bytes_are_the_same_key_in_a_file_and_in_the_options)
{
    static const char *const keys[] = {KEY "\n", " " KEY " ", "\t\x80\x01sixteen byte\n"};

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_int_equal(connect_to(keys[i], with_file(keys[i])), QS_OK);
}

UNIT_TEST(blanks_count_towards_neither_limit_of_a_key)
{
    char text[8194] = "";

    assert_fails(try_options(with_file("fifteen letters \n\n")), QS_INVALID, "shorter than 16");
    memset(text, ' ', 8192);
    assert_fails(try_options(with_file(text)), QS_INVALID, "shorter than 16");
    memset(text, 'k', 4096);
    assert_int_equal(try_options(with_file(text)), QS_OK);
    text[8192] = 'k';
    assert_fails(try_options(with_file(text)), QS_INVALID, "longer than 4096");
}
