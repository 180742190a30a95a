/*
 * Takes the place of src/services/cache/redis/. A request takes effect at once, and its answer
 * comes late.
 */
#include "directory/stand_in.h"

#include "services/cache/directory.h"

#include <quiesce/task.h>

#include <stdlib.h>

#define MAX_MEMBERS 16
#define INDEX_SLOTS 131072
#define LONGEST_DELAY_NS (500 * QS_US)

struct directory {
    qs_worker *worker;
    uint64_t timeout_ns;
};

struct answer {
    qs_op task;
    qs_status status;
    struct directory_answer *result;
    struct directory_answer **destination;
};

struct listing {
    struct member member;
    char address[QS_ADDRESS_BYTES];
    unsigned host;
    uint64_t expires_ns;
};

/* A slot of the index, which is never given back. */
struct holding {
    uint64_t digest;
    uint64_t id;
    bool is_present;
};

static struct {
    struct roster_version version;
    size_t count;
    struct listing listings[MAX_MEMBERS];
    size_t holding_count;
    struct holding *holdings;
    uint64_t index_epoch;
} stored;

static enum sim_directory_fault current_fault;

void sim_directory_set_fault(enum sim_directory_fault fault)
{
    current_fault = fault;
}

void sim_directory_forget(void)
{
    sim_free(stored.holdings);
    memset(&stored, 0, sizeof(stored));
}

size_t sim_directory_nodes(void)
{
    return stored.count;
}

size_t sim_directory_blocks(void)
{
    size_t count = 0;

    for (size_t i = 0; stored.holdings && i < INDEX_SLOTS; i++)
        count += stored.holdings[i].is_present;
    return count;
}

/* The next slot from *slot on that has the digest, or else the empty one that ends the search. */
static struct holding *next_holding(uint64_t digest, size_t *slot)
{
    for (;; ++*slot) {
        struct holding *holding = &stored.holdings[(digest + *slot) % INDEX_SLOTS];

        if (holding->id == 0 || holding->digest == digest) {
            ++*slot;
            return holding;
        }
    }
}

static void change(uint64_t id, uint64_t digest, bool is_present)
{
    size_t slot = 0;

    if (!stored.holdings)
        stored.holdings = sim_alloc(INDEX_SLOTS * sizeof(struct holding));
    struct holding *holding = next_holding(digest, &slot);
    while (holding->id != 0 && holding->id != id)
        holding = next_holding(digest, &slot);
    stored.holding_count += holding->id == 0;
    if (stored.holding_count > INDEX_SLOTS / 2)
        sim_fail("the simulated index has room for only %d entries", INDEX_SLOTS / 2);
    *holding = (struct holding){digest, id, is_present};
}

static size_t find_holders(uint64_t digest, uint64_t *ids)
{
    size_t count = 0;

    if (current_fault == SIM_DIRECTORY_OVERSTATING) {
        for (; count < min_u64(stored.count, DIRECTORY_MAX_HOLDERS); count++)
            ids[count] = stored.listings[count].member.id;
        return count;
    }
    for (size_t slot = 0; stored.holdings && count < DIRECTORY_MAX_HOLDERS;) {
        const struct holding *holding = next_holding(digest, &slot);

        if (holding->id == 0)
            break;
        ids[count] = holding->id;
        count += holding->is_present;
    }
    return count;
}

static void remove_listing(size_t place)
{
    memmove(stored.listings + place, stored.listings + place + 1,
            (--stored.count - place) * sizeof(struct listing));
    stored.version.changes++;
}

/* The count, if the roster lacks it. */
static size_t place_of(const struct member *member)
{
    size_t place = 0;

    while (place < stored.count && stored.listings[place].member.id != member->id)
        place++;
    return place;
}

/* Returns whether the member is new to the roster. */
static bool beat(const struct directory_update *update)
{
    size_t place = place_of(&update->self);
    bool enters = place == stored.count ||
                  stored.listings[place].member.incarnation != update->self.incarnation;

    if (enters && place < stored.count)
        remove_listing(place);
    if (enters && stored.count == MAX_MEMBERS)
        sim_fail("the simulated directory has room for only %d nodes", MAX_MEMBERS);
    struct listing *listing = &stored.listings[enters ? stored.count++ : place];
    if (stored.version.epoch == 0)
        stored.version.epoch = sim_random() | 1;
    stored.version.changes += enters || listing->member.state != update->self.state;
    if (enters) {
        *listing = (struct listing){update->self, .host = sim_process_host(sim_current())};
        listing->member.joined = stored.version.changes;
        memcpy(listing->address, update->self.address, strlen(update->self.address) + 1);
    }
    listing->member.state = update->self.state;
    listing->expires_ns = sim_now_ns() + update->lifetime_ns;
    for (size_t i = stored.count; update->prunes && i > 0; i--) {
        if (stored.listings[i - 1].expires_ns < sim_now_ns())
            remove_listing(i - 1);
    }
    return enters;
}

static void apply(const struct directory_update *update, struct directory_answer *answer)
{
    size_t place = place_of(&update->self);

    if (update->withdraws) {
        if (place < stored.count &&
            stored.listings[place].member.incarnation == update->self.incarnation)
            remove_listing(place);
        return;
    }
    answer->was_entered = update->lifetime_ns > 0 && beat(update);
    for (size_t i = 0; i < update->count; i++)
        change(update->self.id, update->digests[i], update->is_present[i]);
    if (update->checks_index && stored.index_epoch == 0)
        stored.index_epoch = sim_random() | 1;
    answer->index_epoch = update->checks_index ? stored.index_epoch : 0;
}

/* Returns false if out of memory. */
static bool add_roster(struct roster_version known, struct directory_answer *answer)
{
    if (known.epoch == stored.version.epoch && known.changes == stored.version.changes)
        return true;
    struct roster *roster = answer->roster =
        malloc(sizeof(*roster) + stored.count * (sizeof(struct member) + QS_ADDRESS_BYTES));
    if (!roster)
        return false;
    *roster = (struct roster){stored.version, stored.count};
    for (size_t i = 0; i < stored.count; i++) {
        const struct listing *listing = &stored.listings[i];

        roster->members[i] = listing->member;
        roster->members[i].nearness = listing->host == sim_process_host(sim_current());
        roster->members[i].address =
            memcpy((char *)(roster->members + stored.count) + i * QS_ADDRESS_BYTES,
                   listing->address, QS_ADDRESS_BYTES);
    }
    return true;
}

static struct directory_answer *look_up(const uint64_t *digests, size_t count)
{
    size_t id_room = count * DIRECTORY_MAX_HOLDERS;
    struct directory_answer *answer =
        calloc(1, sizeof(*answer) + id_room * sizeof(uint64_t) + (count + 1) * sizeof(uint32_t));

    if (!answer)
        return NULL;
    uint64_t *ids = (uint64_t *)(answer + 1);
    uint32_t *starts = (uint32_t *)(ids + id_room);
    for (size_t i = 0; i < count; i++)
        starts[i + 1] = starts[i] + (uint32_t)find_holders(digests[i], ids + starts[i]);
    answer->ids = ids;
    answer->starts = starts;
    return answer;
}

static void result_free(struct directory_answer *result)
{
    if (result)
        free(result->roster);
    free(result);
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct answer *answer = state;

    (void)worker;
    if (event->status == QS_OK && answer->destination)
        *answer->destination = answer->result;
    else
        result_free(answer->result);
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
        result_free(given.result);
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

qs_status directory_open(qs_worker *worker, qs_op owner, const struct directory_options *options,
                         struct directory **directory)
{
    (void)owner;
    *directory = malloc(sizeof(**directory));
    if (!*directory)
        return fail_with(QS_NO_RESOURCES);
    **directory = (struct directory){worker, options->timeout_ns};
    return QS_OK;
}

void directory_close(struct directory *directory)
{
    free(directory);
}

qs_status directory_find(struct directory *directory, struct roster_version known,
                         const uint64_t *digests, size_t count, struct directory_answer **answer,
                         const qs_op_options *options, struct failure *failure)
{
    const struct answer given = {.result = look_up(digests, count), .destination = answer};

    sim_count("directory: a lookup");
    if (given.result && add_roster(known, given.result))
        return answer_later(directory, given, options, failure);
    result_free(given.result);
    return out_of_memory(failure);
}

qs_status directory_update(struct directory *directory, const struct directory_update *update,
                           struct directory_answer **answer, const qs_op_options *options,
                           struct failure *failure)
{
    struct answer given = {.result = look_up(NULL, 0), .destination = answer};
    bool takes_writes =
        current_fault != SIM_DIRECTORY_DOWN && current_fault != SIM_DIRECTORY_READ_ONLY;

    given.status = takes_writes ? QS_OK : QS_FAILED;
    if (given.result && takes_writes)
        apply(update, given.result);
    if (given.result && options && add_roster(update->known, given.result))
        return answer_later(directory, given, options, failure);
    result_free(given.result);
    return options ? out_of_memory(failure) : QS_OK;
}
