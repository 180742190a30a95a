/* Where the threads and the pools of runners lie. It shows most on a machine with several nodes. */
#include "fixture.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_NODES = 64,
    MEMBERS = 4
};

#define BUFFER_BYTES (2 * MIB)

static cpu_set_t runner_cpus;

static bool is_on_node(unsigned cpu, unsigned node)
{
    char path[64];

    (void)snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/node%u", cpu, node);
    return access(path, F_OK) == 0;
}

static cpu_set_t own_cpus(void)
{
    cpu_set_t cpus;

    assert_int_equal(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
    return cpus;
}

static cpu_set_t own_cpus_on(unsigned node)
{
    cpu_set_t cpus = own_cpus();

    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &cpus) && !is_on_node(cpu, node))
            CPU_CLR(cpu, &cpus);
    }
    return cpus;
}

/* Returns zero if the kernel or a container hides memory policies. */
static unsigned find_nodes(unsigned nodes[MAX_NODES])
{
    uint64_t allowed[1024 / 64] = {0};
    unsigned count = 0;

    syscall(SYS_get_mempolicy, NULL, allowed, 1024, NULL, MPOL_F_MEMS_ALLOWED);
    for (unsigned node = 0; node < MAX_NODES; node++) {
        cpu_set_t cpus = own_cpus_on(node);

        if ((allowed[0] >> node & 1) && CPU_COUNT(&cpus) > 0)
            nodes[count++] = node;
    }
    return count;
}

static void note_cpus(void)
{
    runner_cpus = own_cpus();
}

static void expect_cpus(qs_runner *runner, cpu_set_t expected)
{
    struct ticket ticket = {.then = note_cpus};

    assert_status(qs_timer(enter(runner),
                           &QS_OP_OPTIONS(.timeout_ns = 1, .callback = punch, .user = &ticket),
                           NULL),
                  QS_OK);
    qs_runner_leave(runner);
    await_ticket(&ticket);
    enter(runner); /* The callback has returned by then. */
    assert_true(CPU_EQUAL(&runner_cpus, &expected));
    qs_runner_leave(runner);
}

/* Gives the policy of the page, or with MPOL_F_NODE its node. */
static int look_up(const char *page, unsigned flags)
{
    int answer = -1;

    assert_int_equal(syscall(SYS_get_mempolicy, &answer, NULL, 0, page, MPOL_F_ADDR | flags), 0);
    return answer;
}

/* This thread, and not the runner's, takes the memory and touches it first. */
static void expect_on_node(qs_runner *runner, unsigned node)
{
    void *buffers[2];
    qs_worker *worker = enter(runner);

    assert_status(qs_alloc(worker, BUFFER_BYTES, &buffers[0]), QS_OK);
    assert_status(qs_alloc_public(worker, BUFFER_BYTES, &buffers[1]), QS_OK);
    qs_runner_leave(runner);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        char *last = (char *)buffers[i] + BUFFER_BYTES - 1;

        *last = 1;
        assert_int_equal(look_up(last, 0), MPOL_PREFERRED);
        assert_int_equal(look_up(last, MPOL_F_NODE), node);
    }
    expect_cpus(runner, own_cpus_on(node));
}

static void group_gives_each_runner_a_node_in_turn_if_there_are_several(void **state)
{
    unsigned nodes[MAX_NODES];
    unsigned count = find_nodes(nodes);
    qs_group *group = NULL;

    (void)state;
    print_message("Usable NUMA nodes: %u\n", count);
    assert_status(qs_group_open(&QS_GROUP_OPTIONS(.count = MEMBERS), &group), QS_OK);
    for (unsigned i = 0; i < MEMBERS; i++) {
        if (count > 1)
            expect_on_node(qs_group_runner(group, i), nodes[i % count]);
        else
            expect_cpus(qs_group_runner(group, i), own_cpus());
    }
    qs_group_free(group);

    assert_status(qs_group_open(NULL, &group), QS_OK);
    expect_cpus(qs_group_runner(group, 0), own_cpus());
    qs_group_free(group);
}

static void group_keeps_to_the_node_that_its_options_give(void **state)
{
    unsigned nodes[MAX_NODES] = {0};
    unsigned count = find_nodes(nodes);
    unsigned last = nodes[max_u64(count, 1) - 1];
    const qs_runner_options runner =
        QS_RUNNER_OPTIONS(.worker = &QS_WORKER_OPTIONS(.numa_node = QS_NUMA_NODE(last)));
    qs_group *group = NULL;
    qs_worker *worker = NULL;

    (void)state;
    assert_status(qs_group_open(&QS_GROUP_OPTIONS(.count = 2, .runner = &runner), &group), QS_OK);
    expect_on_node(qs_group_runner(group, 0), last);
    expect_on_node(qs_group_runner(group, 1), last);
    qs_group_free(group);
    assert_fails(qs_worker_open(&QS_WORKER_OPTIONS(.numa_node = QS_NUMA_NODE(1023)), &worker),
                 QS_INVALID, "no memory on NUMA node 1023");
}

static void group_leaves_placement_to_a_memory_policy(void **state)
{
    qs_group *group = NULL;

    (void)state;
    assert_int_equal(syscall(SYS_set_mempolicy, MPOL_LOCAL, NULL, 0), 0);
    assert_status(qs_group_open(&QS_GROUP_OPTIONS(.count = 2), &group), QS_OK);
    assert_int_equal(syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0), 0);
    expect_cpus(qs_group_runner(group, 0), own_cpus());
    expect_cpus(qs_group_runner(group, 1), own_cpus());
    qs_group_free(group);
}

#define REGISTER(name) unit_register(#name, name)

__attribute__((constructor)) static void register_tests(void)
{
    unsigned nodes[MAX_NODES];

    if (find_nodes(nodes) == 0)
        return;
    REGISTER(group_gives_each_runner_a_node_in_turn_if_there_are_several);
    REGISTER(group_keeps_to_the_node_that_its_options_give);
    REGISTER(group_leaves_placement_to_a_memory_policy);
}
