/*
 * Loads a directory for bench/directory.py: quiesce-directory-load ADDRESS MEMBERS KEYS HELD ROUNDS
 *
 * It enters so many stand-in nodes, and gives HELD of the keys a holder. Then for each line of its
 * input, "lookups" or "heartbeats", it makes ROUNDS of those and prints their mean time.
 */
#include "services/cache/directory.h"

#include <quiesce/quiesce.h>

#include <stdio.h>
#include <stdlib.h>

#define MAX_KEYS 65536

static qs_worker *worker;
static struct directory *directory;
static struct roster_version known;
static size_t member_count;
static bool has_ended;

static void require(bool condition, const char *why)
{
    if (condition)
        return;
    fprintf(stderr, "quiesce-directory-load: %s\n", why);
    exit(1);
}

static void request_ended(qs_worker *own, const qs_event *event)
{
    require(event->status == QS_OK, event->detail);
    has_ended = true;
    qs_wake(own);
}

/* Makes an update, or with no address a lookup. Returns how many holders that found. */
static size_t request(struct directory_update *update)
{
    const qs_op_options options = QS_OP_OPTIONS(.callback = request_ended);
    struct directory_answer *answer = NULL;
    struct failure failure;
    qs_event event;

    update->known = known;
    qs_status status = update->self.address
                           ? directory_update(directory, update, &answer, &options, &failure)
                           : directory_find(directory, known, update->digests, update->count,
                                            &answer, &options, &failure);
    require(status == QS_OK, failure.text);
    for (has_ended = false; !has_ended;)
        qs_wait(worker, &event, 1, QS_FOREVER);
    require(answer->trouble.status == QS_OK, answer->trouble.text);
    if (answer->roster) {
        known = answer->roster->version;
        member_count = answer->roster->count;
    }
    size_t found = answer->starts ? answer->starts[update->count] : 0;
    free(answer->roster);
    free(answer);
    return found;
}

static void beat(size_t member, const uint64_t *digests, size_t count)
{
    static bool is_present[MAX_KEYS];
    char address[64];

    memset(is_present, true, count);
    (void)snprintf(address, sizeof(address), "192.0.2.1:%zu", member + 1);
    request(&(struct directory_update){
        .self = {.address = address, .id = member, .memory_bytes = GIB, .worker_count = 1},
        .lifetime_ns = 3600 * QS_SECOND,
        .prunes = true,
        .digests = digests,
        .is_present = is_present,
        .count = count});
}

static void close_directory(qs_worker *own, void *state, qs_event *event)
{
    (void)own, (void)state, (void)event;
    directory_close(directory);
}

int main(int argc, char **argv)
{
    static uint64_t digests[MAX_KEYS];
    const qs_op_options owner_options = service_options(0);
    char line[32];
    qs_op owner;

    require(argc == 6, "give ADDRESS MEMBERS KEYS HELD ROUNDS");
    const struct directory_options options = {.address = argv[1], .timeout_ns = 30 * QS_SECOND};
    size_t members = strtoul(argv[2], NULL, 10);
    size_t keys = min_u64(strtoul(argv[3], NULL, 10), MAX_KEYS);
    size_t held = min_u64(strtoul(argv[4], NULL, 10), keys);
    size_t rounds = strtoul(argv[5], NULL, 10);

    require(members > 0 && rounds > 0, "give at least one member and one round");
    require(qs_worker_open(NULL, &worker) == QS_OK &&
                qs_task(worker, QS_ANY_PEER, close_directory, NULL, &owner_options, &owner) ==
                    QS_OK &&
                directory_open(worker, owner, &options, &directory) == QS_OK,
            qs_last_error());
    for (size_t i = 0; i < keys; i++)
        digests[i] = i * UINT64_C(0x9E3779B97F4A7C15);
    for (size_t i = 0; i < members; i++)
        beat(i, digests + i * held / members, (i + 1) * held / members - i * held / members);
    require(member_count == members, "the roster lacks some members");
    for (puts("ready"); fflush(stdout) == 0 && fgets(line, sizeof(line), stdin);) {
        struct directory_update lookup = {.digests = digests, .count = keys};
        uint64_t started_ns = qs_now_ns();

        for (size_t i = 0; i < rounds; i++) {
            if (strcmp(line, "lookups\n") == 0)
                require(request(&lookup) == held, "a lookup missed some holders");
            else
                beat(i % members, NULL, 0);
        }
        printf("%.1f us\n", (double)(qs_now_ns() - started_ns) / (double)(rounds * QS_US));
    }
    return qs_worker_close(worker) == QS_OK ? 0 : 1;
}
