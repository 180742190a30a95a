/*
 * Takes the place of src/services/cache/redis/. A request takes effect at once, and its answer
 * comes late.
 */
#include "directory/stand_in.h"

#include "services/cache/directory.h"

#include <quiesce/task.h>

#include <stdlib.h>

#define MAX_LISTINGS 8
#define MAX_DIGESTS 256
#define LONGEST_DELAY_NS (500 * QS_US)

struct directory {
    qs_worker *worker;
    uint64_t timeout_ns;
};

struct answer {
    qs_op task;
    qs_status status;
    struct holders *holders;
    struct holders **destination;
};

static struct listing {
    char address[QS_ADDRESS_BYTES];
    uint64_t id;
    uint64_t version;
    uint64_t expires_ns;
    size_t count;
    uint64_t digests[MAX_DIGESTS];
} listings[MAX_LISTINGS];

static enum sim_directory_fault current_fault;

void sim_directory_set_fault(enum sim_directory_fault fault)
{
    current_fault = fault;
}

void sim_directory_forget(void)
{
    memset(listings, 0, sizeof(listings));
}

static bool is_live(const struct listing *listing)
{
    return listing->expires_ns > sim_now_ns();
}

size_t sim_directory_blocks(void)
{
    size_t count = 0;

    for (size_t i = 0; i < MAX_LISTINGS; i++)
        count += is_live(&listings[i]) ? listings[i].count : 0;
    return count;
}

/* The count, if the listing lacks it. */
static size_t place_of(const struct listing *listing, uint64_t digest)
{
    size_t place = 0;

    while (place < listing->count && listing->digests[place] != digest)
        place++;
    return place;
}

static struct listing *listing_for(const char *address)
{
    for (struct listing *listing = listings; listing < listings + MAX_LISTINGS; listing++) {
        if (!listing->address[0])
            memcpy(listing->address, address, strlen(address) + 1);
        if (strcmp(listing->address, address) == 0)
            return listing;
    }
    sim_fail("the simulated directory has room for only %d nodes", MAX_LISTINGS);
}

static void change(struct listing *listing, uint64_t digest, bool is_present)
{
    size_t place = place_of(listing, digest);

    if (is_present && place == MAX_DIGESTS)
        sim_fail("a simulated listing has room for only %d blocks", MAX_DIGESTS);
    if (is_present && place == listing->count)
        listing->digests[listing->count++] = digest;
    else if (!is_present && place < listing->count)
        listing->digests[place] = listing->digests[--listing->count];
}

static qs_status apply(const struct listing_update *update)
{
    struct listing *listing = listing_for(update->address);

    if (update->version == 0 && update->lifetime_ns > 0) {
        listing->id = update->listing;
        listing->count = 0;
    } else if (listing->id != update->listing || !is_live(listing) ||
               (update->lifetime_ns > 0 && listing->version != update->version)) {
        sim_count("directory: a step finds its listing lost");
        return QS_STALE;
    }
    listing->version = update->version + 1;
    listing->expires_ns = sim_now_ns() + update->lifetime_ns;
    for (size_t i = 0; i < update->count; i++)
        change(listing, update->digests[i], !update->is_present || update->is_present[i]);
    return QS_OK;
}

static struct holders *look_up(const uint64_t *digests, size_t count)
{
    bool overstates = current_fault == SIM_DIRECTORY_OVERSTATING;
    size_t room = QS_ADDRESS_BYTES + (count + 7) / 8;
    struct holders *holders =
        calloc(1, sizeof(*holders) + MAX_LISTINGS * (sizeof(struct listed_node) + room));

    for (size_t i = 0; holders && i < MAX_LISTINGS; i++) {
        if (!is_live(&listings[i]) && !(overstates && listings[i].address[0]))
            continue;
        uint8_t *address = (uint8_t *)(holders->nodes + MAX_LISTINGS) + i * room;
        uint8_t *holds = address + QS_ADDRESS_BYTES;
        struct listed_node *node = &holders->nodes[holders->count++];

        *node = (struct listed_node){memcpy(address, listings[i].address, QS_ADDRESS_BYTES), holds};
        for (size_t index = 0; index < count; index++) {
            bool is_held = overstates || place_of(&listings[i], digests[index]) < listings[i].count;

            holds[index / 8] |= (uint8_t)(is_held << index % 8);
            node->held_count += is_held;
        }
    }
    return holders;
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct answer *answer = state;

    (void)worker;
    if (event->status == QS_OK && answer->destination)
        *answer->destination = answer->holders;
    else
        free(answer->holders);
    free(answer);
}

static void delay_ended(qs_worker *worker, const qs_event *event)
{
    const struct answer *answer = event->user;

    qs_task_end(worker, answer->task, answer->status, "the simulated directory failed");
}

static qs_status answer_later(const struct directory *directory, struct answer given,
                              const qs_op_options *options, struct failure *failure)
{
    struct answer *answer = malloc(sizeof(*answer));
    uint64_t delay_ns = 1 + sim_random_below(LONGEST_DELAY_NS);
    qs_status status = answer ? keep_refusal(failure, qs_task(directory->worker, QS_ANY_PEER,
                                                              finish, answer, options, &given.task))
                              : out_of_memory(failure);

    if (status != QS_OK) {
        free(given.holders);
        free(answer);
        return status;
    }
    *answer = given;
    if (current_fault == SIM_DIRECTORY_DOWN)
        answer->status = QS_UNREACHABLE;
    if (current_fault == SIM_DIRECTORY_SILENT) {
        answer->status = QS_TIMED_OUT;
        delay_ns = directory->timeout_ns;
    }
    status = qs_timer(directory->worker,
                      &QS_OP_OPTIONS(.timeout_ns = delay_ns, .user = answer,
                                     .callback = delay_ended, .task = answer->task),
                      NULL);
    if (status != QS_OK)
        qs_task_end(directory->worker, answer->task, status, NULL);
    return QS_OK;
}

qs_status directory_host(const char *address, char host[DIRECTORY_HOST_BYTES])
{
    (void)address;
    memcpy(host, "localhost", sizeof("localhost"));
    return QS_OK;
}

/* The simulated directory is on every host. */
qs_status directory_check_node(const char *address, const char *node_address)
{
    (void)address, (void)node_address;
    return QS_OK;
}

qs_status directory_open(qs_worker *worker, qs_op owner, const char *address, uint64_t timeout_ns,
                         struct directory **directory)
{
    (void)owner, (void)address;
    *directory = malloc(sizeof(**directory));
    if (!*directory)
        return fail_with(QS_NO_RESOURCES);
    **directory = (struct directory){worker, timeout_ns};
    return QS_OK;
}

void directory_close(struct directory *directory)
{
    free(directory);
}

qs_status directory_find(struct directory *directory, const uint64_t *digests, size_t count,
                         struct holders **holders, const qs_op_options *options,
                         struct failure *failure)
{
    const struct answer answer = {.holders = look_up(digests, count), .destination = holders};

    return answer.holders ? answer_later(directory, answer, options, failure)
                          : out_of_memory(failure);
}

qs_status directory_update(struct directory *directory, const struct listing_update *update,
                           const qs_op_options *options, struct failure *failure)
{
    qs_status status = current_fault == SIM_DIRECTORY_DOWN ? QS_UNREACHABLE : apply(update);

    return options ? answer_later(directory, (struct answer){.status = status}, options, failure)
                   : QS_OK;
}
