/* Cancels, closes, deadlines and deaths. */
#include "side.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONG_BYTES (32 * MIB)

/* Returns when the first bytes have come from side a. */
static void begin_transfer(struct pair *pair, uint8_t *source, uint8_t *destination)
{
    OK(fi_recv(pair->b.endpoint, destination, LONG_BYTES, NULL, OTHER, destination));
    OK(fi_send(pair->a.endpoint, source, LONG_BYTES, NULL, OTHER, source));
    while (*(volatile uint8_t *)destination != source[0])
        fi_cq_read(pair->b.queue, NULL, 0);
}

/* A transfer may outrun the test, so these go on until one is caught halfway. */
static void a_receive_cancelled_in_flight_leaves_its_buffer_quiet(void **state)
{
    struct pair *pair = *state;
    uint8_t *source = bytes_new(LONG_BYTES, 1);
    uint8_t *destination = bytes_new(LONG_BYTES, 0);
    bool was_cut = false;

    while (!was_cut) {
        begin_transfer(pair, source, destination);
        OK(fi_cancel(&pair->b.endpoint->fid, destination));
        int error = next_outcome(&pair->b).entry.err;
        was_cut = destination[LONG_BYTES - 1] != 1;
        memset(destination, CANARY, LONG_BYTES);
        int sender_error = next_outcome(&pair->a).entry.err;
        assert_true(!was_cut || (error == FI_ECANCELED && sender_error == FI_ECONNABORTED));
        pass_marker(&pair->a, &pair->b);
        assert_true(bytes_all(destination, LONG_BYTES, CANARY));
    }
    free(source);
    free(destination);
}

static void a_send_cancelled_in_flight_gives_away_no_later_bytes(void **state)
{
    struct pair *pair = *state;
    uint8_t *source = bytes_new(LONG_BYTES, 1);
    uint8_t *destination = bytes_new(LONG_BYTES, 0);
    int error = 0;

    while (!error) {
        memset(source, 1, LONG_BYTES);
        destination[0] = 0;
        begin_transfer(pair, source, destination);
        OK(fi_cancel(&pair->a.endpoint->fid, source));
        int sender_error = next_outcome(&pair->a).entry.err;
        memset(source, CANARY, LONG_BYTES);
        error = next_outcome(&pair->b).entry.err;
        if (error)
            assert_true(error == FI_ECONNABORTED && sender_error == FI_ECANCELED);
        else
            assert_true(bytes_all(destination, LONG_BYTES, 1));
    }
    pass_marker(&pair->a, &pair->b);
    free(source);
    free(destination);
}

static void buffers_are_quiet_once_their_endpoint_is_closed(void **state)
{
    uint8_t *source = bytes_new(LONG_BYTES, 1);
    uint8_t *destination = bytes_new(LONG_BYTES, 0);
    bool was_cut = false;

    while (!was_cut) {
        pair_open(state);
        struct pair *pair = *state;

        begin_transfer(pair, source, destination);
        side_close_endpoint(&pair->b);
        was_cut = destination[LONG_BYTES - 1] != 1;
        memset(destination, CANARY, LONG_BYTES);
        int error = next_outcome(&pair->a).entry.err;
        if (was_cut) {
            assert_int_not_equal(error, 0);
            expect_nothing(&pair->b);
        }
        pair_close(state);
        assert_true(bytes_all(destination, LONG_BYTES, CANARY));
    }
    free(source);
    free(destination);
}

static void inject_numbers(struct side *side, int count)
{
    int block[1024] = {0};

    for (block[0] = 0; block[0] < count; block[0]++)
        OK(fi_inject(side->endpoint, block, sizeof(block), OTHER));
}

static void receive_numbers(struct side *side, int count)
{
    int block[1024];

    for (int i = 0; i < count; i++) {
        OK(fi_recv(side->endpoint, block, sizeof(block), NULL, OTHER, block));
        expect(side, 0, block);
        assert_int_equal(block[0], i);
    }
}

/* They are more than a ring or a socket holds, and the first of them has to connect. */
static void injected_messages_go_out_with_no_more_calls(void **state)
{
    struct pair *pair = *state;

    for (int round = 0; round < 2; round++) {
        expect_nothing(&pair->a);
        inject_numbers(&pair->a, 2000);
        receive_numbers(&pair->b, 2000);
    }
}

static void injected_messages_outlive_a_close_that_follows_at_once(void **state)
{
    struct pair *pair = *state;

    inject_numbers(&pair->a, 100);
    side_close_endpoint(&pair->a);
    receive_numbers(&pair->b, 100);
}

static void injected_messages_outlive_a_removal_and_a_close(void **state)
{
    struct pair *pair = *state;

    inject_numbers(&pair->a, 100);
    OK(fi_av_remove(pair->a.vector, &(fi_addr_t){OTHER}, 1, 0));
    side_close_endpoint(&pair->a);
    receive_numbers(&pair->b, 100);
}

static void open_with(struct side *side, const char *parameter, const char *value)
{
    OK(setenv(parameter, value, 1));
    side_open(side, USUAL, 0);
    OK(unsetenv(parameter));
}

static void the_timeout_parameter_ends_a_receive(void **state)
{
    struct side side;

    (void)state;
    open_with(&side, "FI_QUIESCE_TIMEOUT", "20");
    OK(fi_recv(side.endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, &side));
    assert_true(expect(&side, FI_ETIMEDOUT, &side).error_data[0] != '\0');
    side_close(&side);
}

#define VICTIM_NUMBERS 4000
/* Longer than a close waits for a peer that is gone. */
#define FROZEN_SECONDS 3

static void thaw_process(union sigval process)
{
    kill(process.sival_int, SIGCONT);
}

/* It introduces itself, and exits with success once it has received the numbers. */
int play_victim(const char *hex_name)
{
    struct side side;
    char name[NAME_BYTES];

    for (size_t i = 0; i < NAME_BYTES; i++)
        name[i] = (char)strtoul((char[]){hex_name[2 * i], hex_name[2 * i + 1], 0}, NULL, 16);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    side_open(&side, USUAL, 0);
    OK(fi_inject(side.endpoint, side.name, NAME_BYTES, side_insert(&side, name)));
    OK(fi_trecv(side.endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &side));
    expect(&side, 0, &side);
    receive_numbers(&side, VICTIM_NUMBERS);
    side_close(&side);
    return 0;
}

static pid_t start_victim(struct side *side, fi_addr_t *address)
{
    char name[NAME_BYTES];
    char hex_name[2 * NAME_BYTES + 1];
    pid_t victim = 0;

    for (size_t i = 0; i < NAME_BYTES; i++)
        (void)snprintf(hex_name + 2 * i, 3, "%02hhx", side->name[i]);
    OK(posix_spawn(&victim, "/proc/self/exe", NULL, NULL,
                   (char *[]){"victim", "--victim", hex_name, NULL}, environ));
    OK(fi_recv(side->endpoint, name, sizeof(name), NULL, FI_ADDR_UNSPEC, name));
    expect(side, 0, name);
    *address = side_insert(side, name);
    return victim;
}

/* The numbers are more than a ring or a socket holds. */
static void injected_messages_outlive_a_close_while_the_peer_is_frozen(void **state)
{
    struct sigevent thaw = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = thaw_process};
    struct side side;
    fi_addr_t address = 0;
    timer_t timer;
    int status = 0;

    (void)state;
    side_open(&side, USUAL, 0);
    pid_t victim = thaw.sigev_value.sival_int = start_victim(&side, &address);
    OK(kill(victim, SIGSTOP));
    assert_int_equal(waitpid(victim, &status, WUNTRACED), victim);
    OK(fi_tinject(side.endpoint, NULL, 0, address, 0));
    inject_numbers(&side, VICTIM_NUMBERS);
    OK(timer_create(CLOCK_MONOTONIC, &thaw, &timer));
    OK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = FROZEN_SECONDS}, NULL));
    side_close(&side);
    assert_int_equal(waitpid(victim, &status, 0), victim);
    assert_int_equal(status, 0);
    OK(timer_delete(timer));
}

static void a_dead_peer_fails_its_own_operations_and_no_others(void **state)
{
    struct side *bystander = &((struct pair *)*state)->a;
    struct side side;
    pid_t victim = 0;
    struct fi_msg message = {.context = &victim};

    open_with(&side, "FI_QUIESCE_PEER_TIMEOUT", "1000");
    victim = start_victim(&side, &message.addr);
    OK(fi_sendmsg(side.endpoint, &message, FI_DELIVERY_COMPLETE));
    OK(fi_recvmsg(side.endpoint, &message, 0));
    OK(fi_recv(side.endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, bystander));
    expect_nothing(&side);

    OK(kill(victim, SIGKILL));
    assert_int_equal(waitpid(victim, NULL, 0), victim);
    expect(&side, FI_EHOSTUNREACH, &victim);
    expect(&side, FI_EHOSTUNREACH, &victim);
    OK(fi_sendmsg(side.endpoint, &message, 0));
    expect(&side, FI_EHOSTUNREACH, &victim);
    OK(fi_inject(bystander->endpoint, NULL, 0, side_insert(bystander, side.name)));
    expect(&side, 0, bystander);
    side_close(&side);
}

int run_promise_tests(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_receive_cancelled_in_flight_leaves_its_buffer_quiet),
        PAIR_TEST(a_send_cancelled_in_flight_gives_away_no_later_bytes),
        cmocka_unit_test(buffers_are_quiet_once_their_endpoint_is_closed),
        PAIR_TEST(injected_messages_go_out_with_no_more_calls),
        PAIR_TEST(injected_messages_outlive_a_close_that_follows_at_once),
        PAIR_TEST(injected_messages_outlive_a_removal_and_a_close),
        cmocka_unit_test(injected_messages_outlive_a_close_while_the_peer_is_frozen),
        cmocka_unit_test(the_timeout_parameter_ends_a_receive),
        PAIR_TEST(a_dead_peer_fails_its_own_operations_and_no_others),
    };

    return cmocka_run_group_tests_name("promises", tests, NULL, NULL);
}
