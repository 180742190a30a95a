/*
 * Sides in the simulator. Each is a simulated process with a thread of its own. Only one thread
 * runs at a time: one that has to wait passes the turn on, or lets time pass if nobody can take it.
 */
#include "harness/side.h"

#include "harness/ledger.h"
#include "world.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

enum {
    MAX_ARGUMENT_BYTES = 2048
};

#define STEP_GUARD_NS (120 * QS_SECOND)

/* A thread, and what it waits for. Any one of those things is enough. */
struct actor {
    sem_t turn;
    struct sim_process *process; /* NULL for the conductor. */
    bool frozen;
    const bool *flag;
    int descriptor;
    uint64_t until_ns;
};

struct side {
    const char *name;
    unsigned host;
    struct actor *actor; /* NULL unless it is running. */
    bool has_order;
    bool has_reply;
    step_function *step;
    _Alignas(max_align_t) char argument[MAX_ARGUMENT_BYTES];
};

static struct side sides[] = {
    {"client", CLIENT_HOST}, {"server", SERVER_HOST}, {"bystander", CLIENT_HOST}};
struct side *const client = &sides[0];
struct side *const server = &sides[1];
struct side *const bystander = &sides[2];
PER_SIDE struct side *self;

static struct actor conductor;

static struct actor *actor_at(size_t index)
{
    return index < COUNT_OF(sides) ? sides[index].actor : &conductor;
}

static bool can_go_on(const struct actor *actor)
{
    return (actor->flag != NULL && *actor->flag) || sim_now_ns() >= actor->until_ns ||
           (actor->descriptor >= 0 && sim_fd_is_readable(actor->descriptor));
}

static struct actor *choose_next(size_t last)
{
    for (;;) {
        uint64_t next_ns = sim_next_task_ns();
        for (size_t i = 1; i <= COUNT_OF(sides) + 1; i++) {
            struct actor *actor = actor_at((last + i) % (COUNT_OF(sides) + 1));
            if (actor == NULL || actor->frozen) {
                continue;
            }
            if (can_go_on(actor)) {
                return actor;
            }
            next_ns = min_u64(next_ns, actor->until_ns);
        }
        sim_run_until(next_ns);
    }
}

void world_wait(const bool *flag, int descriptor, uint64_t until_ns)
{
    struct actor *own = self != NULL ? self->actor : &conductor;

    own->flag = flag;
    own->descriptor = descriptor;
    own->until_ns = until_ns;
    sim_enter(NULL);
    struct actor *next = choose_next(self != NULL ? (size_t)(self - sides) : COUNT_OF(sides));
    if (next != own) {
        sem_post(&next->turn);
        while (sem_wait(&own->turn) != 0) {
        }
    }
    sim_enter(own->process);
}

/* The linker sends the suite's own calls of these here. */
uint64_t __wrap_qs_now_ns(void);
uint64_t __real_qs_now_ns(void);
int __wrap_poll(struct pollfd *descriptors, nfds_t count, int timeout_ms);
int __wrap_qs_poll(qs_worker *polled, qs_event *events, int capacity);
int __real_qs_poll(qs_worker *polled, qs_event *events, int capacity);

/* The last descriptor is a worker's, and one before it is the side's orders, or none. */
int __wrap_poll(struct pollfd *descriptors, nfds_t count, int timeout_ms)
{
    struct pollfd *last = &descriptors[count - 1];
    bool takes_orders = count > 1 && descriptors[0].fd == SIDE_INPUT;

    world_wait(takes_orders ? &self->has_order : NULL, last->fd,
               timeout_ms < 0 ? QS_FOREVER : sim_now_ns() + (uint64_t)timeout_ms * QS_MS);
    descriptors[0].revents = takes_orders && self->has_order ? POLLIN : 0;
    last->revents = sim_fd_is_readable(last->fd) ? POLLIN : 0;
    return (last->revents != 0) + (takes_orders && self->has_order);
}

/* These two let the others run while a side spins. */

uint64_t __wrap_qs_now_ns(void)
{
    world_wait(NULL, -1, 0);
    return __real_qs_now_ns();
}
int __wrap_qs_poll(qs_worker *polled, qs_event *events, int capacity)
{
    world_wait(NULL, -1, 0);
    return __real_qs_poll(polled, events, capacity);
}

static void *serve(void *side)
{
    self = side;
    while (sem_wait(&self->actor->turn) != 0) {
    }
    sim_enter(self->actor->process);
    for (;;) {
        if (worker != NULL && polls_between_steps) {
            poll_until_readable(SIDE_INPUT);
        }
        world_wait(&self->has_order, -1, QS_FOREVER);
        self->has_order = false;
        self->step(self->argument);
        self->has_reply = true;
    }
    return NULL;
}

static void spawn(struct side *side)
{
    static struct actor actors[1024]; /* A killed side's thread waits on its own for good. */
    static size_t used;
    pthread_t thread;

    if (used == 0) {
        sem_init(&conductor.turn, 0, 0);
    }
    assert_true(used < COUNT_OF(actors));
    side->actor = &actors[used++];
    *side->actor = (struct actor){.process = sim_process_start(side->host), .descriptor = -1};
    world_equip(side->actor->process);
    side->has_order = side->has_reply = false;
    sem_init(&side->actor->turn, 0, 0);
    assert_int_equal(pthread_create(&thread, NULL, serve, side), 0);
    pthread_detach(thread);
}

bool is_running(const struct side *side)
{
    return side->actor != NULL;
}

void begin_step(struct side *side, step_function *step, const void *argument, size_t size)
{
    assert_null(self);
    assert_true(size <= MAX_ARGUMENT_BYTES);
    if (!is_running(side)) {
        spawn(side);
    }
    if (size > 0) {
        memcpy(side->argument, argument, size);
    }
    side->step = step;
    side->has_order = true;
}

void end_step(struct side *side, void *argument, size_t size)
{
    world_wait(&side->has_reply, -1, sim_now_ns() + STEP_GUARD_NS);
    if (!side->has_reply) {
        FAIL("The %s hangs in a step.", side->name);
    }
    side->has_reply = false;
    if (size > 0) {
        memcpy(argument, side->argument, size);
    }
}

void freeze(struct side *side)
{
    side->actor->frozen = true;
    sim_process_freeze(side->actor->process, true);
}

void thaw(struct side *side)
{
    side->actor->frozen = false;
    sim_process_freeze(side->actor->process, false);
}

void kill_side(struct side *side)
{
    if (is_running(side)) {
        sim_process_kill(side->actor->process);
        side->actor = NULL;
    }
}

void become_remote_side(void)
{
    FAIL("The simulator has no remote side.");
}

bool dismiss_sides(void)
{
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        kill_side(&sides[i]);
    }
    return world_close();
}
