/*
 * Choosing the nodes for one block. It may be at its home, at a node that the directory's index
 * names, or, while its home is new, at the node that was its home before.
 */
#include "services/cache/client/client.h"
#include "services/cache/placement.h"

#define NO_MEMBER UINT16_MAX
#define MAX_HOMES 8
/* A horizon is trusted for this long, and counts as longer than another by this part or more. */
#define HORIZON_FRESH_NS (10 * QS_SECOND)
#define HORIZON_MARGIN_DIVISOR 50
/* How many nodes after its home a block may spill to. */
#define SPILL_CHOICES 2

/* The members that may have a block: those in the index, then its home, then its earlier homes. */
struct holders {
    uint64_t digest;
    size_t indexed_count;
    size_t count;
    uint16_t home;
    uint16_t members[DIRECTORY_MAX_HOLDERS + MAX_HOMES + 1];
};

static bool contains(const uint16_t *members, size_t count, uint16_t member)
{
    for (size_t i = 0; i < count; i++) {
        if (members[i] == member)
            return true;
    }
    return false;
}

static void add_holder(struct holders *holders, uint16_t member)
{
    if (member != NO_MEMBER && !contains(holders->members, holders->count, member))
        holders->members[holders->count++] = member;
}

static void add_indexed(const struct batch *batch, uint32_t index, struct holders *holders)
{
    const struct directory_answer *answer = batch->answer;
    size_t count = answer ? answer->starts[index + 1] - answer->starts[index] : 0;

    for (size_t i = 0; i < min_u64(count, DIRECTORY_MAX_HOLDERS); i++) {
        for (size_t member = 0; member < batch->view->count; member++) {
            if (batch->view->members[member].id == answer->ids[answer->starts[index] + i])
                add_holder(holders, (uint16_t)member);
        }
    }
    holders->indexed_count = holders->count;
}

/* In the order of joining, each member that beats all before it was the block's home for a time. */
static void add_homes(const struct view *view, struct holders *holders)
{
    uint16_t homes[MAX_HOMES] = {0};
    size_t count = 0;
    double best = INFINITY;

    for (uint16_t member = 0; member < view->count; member++) {
        double cost = placement_cost(&view->members[member], holders->digest, best);

        if (cost < best) {
            best = cost;
            homes[count++ % MAX_HOMES] = member;
        }
    }
    holders->home = count > 0 ? homes[(count - 1) % MAX_HOMES] : NO_MEMBER;
    for (size_t age = 0; age < min_u64(count, MAX_HOMES); age++) {
        uint16_t member = homes[(count - 1 - age) % MAX_HOMES];

        add_holder(holders, member);
        if (view->members[member].state != MEMBER_NEW)
            return;
    }
}

static struct holders holders_of(const struct batch *batch, uint32_t index)
{
    struct holders holders = {.digest = batch_digest(batch, index)};

    add_indexed(batch, index, &holders);
    add_homes(batch->view, &holders);
    return holders;
}

static bool is_down(const struct view *view, uint16_t member)
{
    return node_is_down(view->nodes[member]);
}

/* The member that would be the home without those that are down, and without these others. */
static uint16_t best_member(const struct view *view, uint64_t digest, const uint16_t *others,
                            size_t other_count)
{
    uint16_t best = NO_MEMBER;
    double best_cost = INFINITY;

    for (uint16_t member = 0; member < view->count; member++) {
        double cost = placement_cost(&view->members[member], digest, best_cost);

        if (cost < best_cost && !is_down(view, member) && !contains(others, other_count, member)) {
            best_cost = cost;
            best = member;
        }
    }
    return best;
}

static bool is_open(const struct batch *batch, const struct route *route, uint16_t member)
{
    return !is_down(batch->view, member) && !contains(route->tried, route->tried_count, member);
}

/*
 * Nearer nodes come first, and then those that are sure to have the block. Among its copies chance
 * decides, so that a fetch draws on all of them, and all stay in use.
 */
static uint64_t preference(const struct batch *batch, const struct holders *holders, size_t place)
{
    uint16_t member = holders->members[place];
    uint64_t nearness = (uint64_t)batch->view->members[member].nearness << 40;
    uint64_t chance = (holders->digest ^ batch->task.id) * UINT64_C(0x9e3779b97f4a7c15) >> 32;

    if (place < holders->indexed_count)
        return nearness + (UINT64_C(2) << 32) + (chance + place) % holders->indexed_count;
    return member == holders->home ? nearness + (UINT64_C(1) << 32) : UINT32_MAX - place;
}

static size_t choose_for_read(const struct batch *batch, uint32_t index, struct route *route,
                              struct choice *choices)
{
    struct holders holders = holders_of(batch, index);
    size_t open_count = 0;
    size_t best = 0;

    for (size_t i = 0; i < holders.count; i++)
        route->lacks_holder |= is_down(batch->view, holders.members[i]);
    /* While the home is down, the node that ranks next takes its puts, and has its first copies. */
    if (holders.home != NO_MEMBER && is_down(batch->view, holders.home))
        add_holder(&holders, best_member(batch->view, holders.digest, NULL, 0));
    for (size_t i = 0; i < holders.count; i++) {
        if (is_open(batch, route, holders.members[i]) &&
            (open_count++ == 0 ||
             preference(batch, &holders, i) > preference(batch, &holders, best)))
            best = i;
    }
    if (open_count == 0)
        return 0;
    route->tried[route->tried_count++] = holders.members[best];
    *choices =
        (struct choice){holders.members[best], (open_count > 1 ? CALL_HAS_FALLBACK : 0) |
                                                   (route->lacks_holder ? CALL_STANDS_IN : 0)};
    return 1;
}

/* Zero if it is not known. */
static uint64_t horizon_ns(const struct view *view, uint16_t member, uint64_t digest)
{
    const struct node *node = view->nodes[member];
    const struct node_worker *worker = &node->workers[placement_worker(digest, node->worker_count)];

    return worker->heard_ns != 0 && qs_now_ns() - worker->heard_ns < HORIZON_FRESH_NS
               ? worker->horizon_ns
               : 0;
}

/*
 * A chain is cut by whichever node forgets soonest, and what the others keep of it is wasted. So
 * while a block's home forgets clearly sooner than one of its next nodes, the block goes there.
 */
static uint16_t better_than_home(const struct batch *batch, const struct holders *holders)
{
    uint16_t ranked[1 + SPILL_CHOICES] = {holders->home};
    uint64_t own_ns = horizon_ns(batch->view, holders->home, holders->digest);
    uint64_t to_beat_ns = add_saturating(own_ns, own_ns / HORIZON_MARGIN_DIVISOR);
    uint16_t best = NO_MEMBER;

    if (batch->replicas > 1 || !batch_has_index(batch) || own_ns == 0 || own_ns == QS_FOREVER ||
        is_down(batch->view, holders->home))
        return NO_MEMBER;
    for (size_t count = 1; count <= SPILL_CHOICES; count++) {
        uint16_t next = ranked[count] = best_member(batch->view, holders->digest, ranked, count);
        uint64_t next_ns = next != NO_MEMBER ? horizon_ns(batch->view, next, holders->digest) : 0;

        if (next_ns > to_beat_ns) {
            to_beat_ns = next_ns;
            best = next;
        }
    }
    return best;
}

/* Before a put: the nodes that may have the block, though the put would go to another first. */
static size_t choose_for_check(const struct batch *batch, uint32_t index, struct route *route,
                               struct choice *choices)
{
    const struct holders holders = holders_of(batch, index);
    size_t count = 0;

    route->first_choice =
        holders.indexed_count == 0 ? better_than_home(batch, &holders) : NO_MEMBER;
    route->has_first_choice = route->first_choice != NO_MEMBER;
    for (size_t i = holders.indexed_count; i < holders.count; i++) {
        uint16_t member = holders.members[i];

        if ((member != holders.home || route->has_first_choice || holders.indexed_count > 0) &&
            !is_down(batch->view, member))
            choices[count++] = (struct choice){member, CALL_HAS_FALLBACK};
    }
    return count;
}

/* A node that has the block comes first, so that it is not stored twice. */
static uint16_t next_for_put(const struct batch *batch, const struct route *route,
                             const struct holders *holders)
{
    if (route->has_first_choice && is_open(batch, route, route->first_choice))
        return route->first_choice;
    for (size_t i = 0; i < holders->indexed_count; i++) {
        if (is_open(batch, route, holders->members[i]))
            return holders->members[i];
    }
    return is_open(batch, route, holders->home)
               ? holders->home
               : best_member(batch->view, holders->digest, route->tried, route->tried_count);
}

static size_t choose_for_put(const struct batch *batch, uint32_t index, struct route *route,
                             struct choice *choices)
{
    const struct holders holders = holders_of(batch, index);
    size_t count = 0;

    while (batch->blocks[index].copies + route->open_requests + count < batch->replicas &&
           route->tried_count < MAX_TRIES) {
        uint16_t member = next_for_put(batch, route, &holders);

        if (member == NO_MEMBER)
            break;
        route->tried[route->tried_count++] = member;
        choices[count++] = (struct choice){member, batch->replicas > 1 ? CALL_HAS_COPIES : 0};
    }
    return count;
}

size_t choose(struct batch *batch, uint32_t index, struct choice choices[MAX_CHOICES])
{
    struct route *route = &batch->routes[index];

    if (!batch->cache->directory) {
        *choices = (struct choice){0};
        route->tried[0] = 0;
        return route->tried_count++ == 0;
    }
    if (route->tried_count == MAX_TRIES)
        return 0;
    if (batch->kind != BATCH_PUT)
        return choose_for_read(batch, index, route, choices);
    return (batch->is_checking ? choose_for_check : choose_for_put)(batch, index, route, choices);
}

bool may_hold(const struct batch *batch, uint32_t index, uint16_t member)
{
    if (!batch_has_index(batch))
        return true;
    const struct holders holders = holders_of(batch, index);
    return contains(holders.members, holders.count, member);
}
