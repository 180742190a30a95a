/** @file An image, its servers in processes of their own, and clients in this one. */
#ifndef VOLUME_TEST_RIG_H
#define VOLUME_TEST_RIG_H

#include "disk.h"

#include <errno.h>
#include <pthread.h>
#include <quiesce/volume.h>
#include <sys/types.h>

/** Over two requests' worth, and no whole number of sectors. */
#define IMAGE_BYTES (9 * MIB + 123)
#define BLOCK_BYTES (4 * KIB)

#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t since_ns = qs_now_ns(); !(condition);)                                           \
    pause_or_give_up(since_ns, #condition)

#define assert_error(actual, expected, words)                                                      \
    do {                                                                                           \
        assert_int_equal(actual, expected);                                                        \
        if (!strstr(qs_last_error(), words))                                                       \
            FAIL("\"%s\" lacks \"%s\"", qs_last_error(), words);                                   \
    } while (0)

/** Each test starts with an image of zeroes, a server, and a client that outwaits any fault. */
extern struct rig {
    const char *first_address;
    char image[256];
    uint32_t server_flags; /**< For every server, beside its own. */
    pid_t server;          /**< The latest. */
    qs_volume *client;
} rig;

int rig_set_up(void **state);
int rig_set_up_shared(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)
/** For a test in which several clients write. */
#define SHARED_RIG_TEST(name)                                                                      \
    cmocka_unit_test_setup_teardown(name, rig_set_up_shared, rig_tear_down)

void pause_or_give_up(uint64_t since_ns, const char *condition);

/** The whole of a server's process. Its exit status is the errno of its open or its close. */
int server_main(char **arguments);

/** Starts a server, at the address of the one before. */
void spawn_server(uint32_t flags);
void start_server(uint32_t flags);
void pause_server(void);
void kill_server(void);
/** Returns its exit status. */
int stop_server(void);
void restart_server(uint32_t flags);
int exit_status_of(pid_t server);

/** Where a server keeps the record of the image that the test began with, while it runs. */
const char *record_path(void);

/** A client whose requests soon time out. There is one for each test. */
qs_volume *hasty_client(void);

qs_volume_info info_of(qs_volume *client);

int write_block(qs_volume *client, int byte, uint64_t offset, uint32_t flags);

/** What common_byte() says of a block, read through the patient client. */
int read_block(uint64_t offset);

/** The same of any range, read from the file. */
int stored_byte(uint64_t offset, size_t size);

/** A call of the patient client's, on a thread of its own. */
struct background_call {
    pthread_t thread;
    int (*call)(void);
    atomic_bool is_done;
    int error;
};

/** Returns once the call's request has been sent. */
struct background_call *start_in_background(int (*call)(void));
int finish_background(struct background_call *pending);

int run_order_tests(void);
int run_durability_tests(void);
int run_identity_tests(void);
int run_data_tests(void);
int run_error_tests(void);
int run_writer_tests(void);
int run_shape_tests(void);
int run_client_tests(void);

#endif
