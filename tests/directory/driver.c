/*
 * One user of a directory, driven by lines on standard input. It prints one line of JSON when it
 * has opened the directory, and one for each request.
 *
 *     quiesce-directory-driver ADDRESS TIMEOUT_MS [PASSWORD_FILE]
 *
 *     find EPOCH CHANGES DIGEST...
 *     update EPOCH CHANGES ADDRESS ID INCARNATION MEMORY WORKERS STATE LIFETIME_MS PRUNES
 *            WITHDRAWS CHECKS_INDEX [+-]DIGEST...
 *     wait             Waits for the requests above, and prints their results.
 *     leave ADDRESS    Withdraws with no completion, and ends.
 */
#include "services/cache/directory.h"

#include <quiesce/quiesce.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_REQUESTS 64
#define MAX_DIGESTS 200000

struct request {
    struct directory_answer *answer;
    struct failure result;
    size_t lookup_count;
};

static struct request requests[MAX_REQUESTS];
static size_t request_count;
static size_t pending_count;
static uint64_t digests[MAX_DIGESTS];
static bool is_present[MAX_DIGESTS];

static char *next_word(void)
{
    return strtok(NULL, " \n");
}

static uint64_t next_number(void)
{
    const char *word = next_word();

    if (!word)
        abort();
    return strtoull(word, NULL, 10);
}

static size_t take_digests(void)
{
    size_t count = 0;

    for (const char *word = NULL; count < MAX_DIGESTS && (word = next_word()); count++) {
        is_present[count] = *word != '-';
        digests[count] = strtoull(word + (*word == '-'), NULL, 10);
    }
    return count;
}

static void take_update(struct directory_update *update)
{
    update->self.address = next_word();
    update->self.id = next_number();
    update->self.incarnation = next_number();
    update->self.memory_bytes = next_number();
    update->self.worker_count = (uint32_t)next_number();
    update->self.state = (enum member_state)next_number();
    update->lifetime_ns = next_number() * QS_MS;
    update->prunes = next_number();
    update->withdraws = next_number();
    update->checks_index = next_number();
    update->count = take_digests();
}

static void request_ended(qs_worker *worker, const qs_event *event)
{
    struct request *request = event->user;

    failure_format(&request->result, event->status, "%s", event->status ? event->detail : "");
    pending_count--;
    qs_wake(worker);
}

static void start_request(struct directory *directory, bool is_lookup)
{
    if (request_count == MAX_REQUESTS)
        abort();
    struct request *request = &requests[request_count++];
    const qs_op_options options = QS_OP_OPTIONS(.user = request, .callback = request_ended);
    struct directory_update update = {.digests = digests, .is_present = is_present};
    qs_status status = QS_OK;

    *request = (struct request){0};
    update.known.epoch = next_number();
    update.known.changes = next_number();
    if (is_lookup) {
        request->lookup_count = take_digests();
        status = directory_find(directory, update.known, digests, request->lookup_count,
                                &request->answer, &options, &request->result);
    } else {
        take_update(&update);
        status = directory_update(directory, &update, &request->answer, &options, &request->result);
    }
    pending_count += status == QS_OK;
}

static void print_text(const char *name, const char *text)
{
    printf("\"%s\": \"", name);
    for (; *text; text++)
        printf(*text == '"' || *text == '\\' ? "\\%c" : "%c", *text);
    printf("\"");
}

static void print_roster(const struct roster *roster)
{
    printf(", \"version\": [%" PRIu64 ", %" PRIu64 "], \"members\": [", roster->version.epoch,
           roster->version.changes);
    for (size_t i = 0; i < roster->count; i++) {
        const struct member *member = &roster->members[i];

        printf("%s{", i ? ", " : "");
        print_text("address", member->address);
        printf(", \"id\": %" PRIu64 ", \"incarnation\": %" PRIu64 ", \"memory\": %" PRIu64
               ", \"workers\": %" PRIu32 ", \"state\": %d, \"nearness\": %d, \"joined\": %" PRIu64
               "}",
               member->id, member->incarnation, member->memory_bytes, member->worker_count,
               (int)member->state, member->nearness, member->joined);
    }
    printf("]");
}

static void print_answer(const struct directory_answer *answer, size_t lookup_count)
{
    printf(", \"was_entered\": %d, \"index_epoch\": %" PRIu64 ", ", answer->was_entered,
           answer->index_epoch);
    print_text("trouble", answer->trouble.status == QS_OK ? "" : answer->trouble.text);
    if (answer->roster)
        print_roster(answer->roster);
    printf(", \"holders\": [");
    for (size_t i = 0; i < lookup_count; i++) {
        printf("%s[", i ? ", " : "");
        for (uint32_t at = answer->starts[i]; at < answer->starts[i + 1]; at++)
            printf("%s%" PRIu64, at > answer->starts[i] ? ", " : "", answer->ids[at]);
        printf("]");
    }
    printf("]");
}

static void print_result(const struct request *request)
{
    printf("{\"status\": %d, ", request->result.status);
    print_text("text", request->result.text);
    if (request->answer)
        print_answer(request->answer, request->lookup_count);
    printf("}\n");
    fflush(stdout);
}

static void finish_requests(qs_worker *worker)
{
    qs_event event;

    while (pending_count > 0)
        qs_wait(worker, &event, 1, QS_FOREVER);
    for (size_t i = 0; i < request_count; i++) {
        print_result(&requests[i]);
        if (requests[i].answer)
            free(requests[i].answer->roster);
        free(requests[i].answer);
    }
    request_count = 0;
}

static void obey(qs_worker *worker, struct directory *directory)
{
    char *line = NULL;
    size_t room = 0;
    struct failure ignored;

    while (getline(&line, &room, stdin) > 0) {
        const char *verb = strtok(line, " \n");

        if (strcmp(verb, "wait") == 0) {
            finish_requests(worker);
        } else if (strcmp(verb, "leave") == 0) {
            const struct directory_update last = {.self.address = next_word(), .withdraws = true};

            directory_update(directory, &last, NULL, NULL, &ignored);
            break;
        } else {
            start_request(directory, strcmp(verb, "find") == 0);
        }
    }
    free(line);
}

/* As in the cache, the directory is closed when the task that owns it ends. */
static void close_directory(qs_worker *worker, void *state, qs_event *event)
{
    (void)worker, (void)event;
    directory_close(*(struct directory **)state);
}

int main(int argc, char **argv)
{
    const qs_op_options owner_options = service_options(0);
    struct directory *directory = NULL;
    struct request opening = {0};
    qs_worker *worker = NULL;
    qs_op owner;

    if (argc < 3 || qs_worker_open(NULL, &worker) != QS_OK ||
        qs_task(worker, QS_ANY_PEER, close_directory, &directory, &owner_options, &owner) != QS_OK)
        return 2;
    const struct directory_options options = {argv[1], argv[3],
                                              strtoull(argv[2], NULL, 10) * QS_MS};
    keep_refusal(&opening.result, directory_open(worker, owner, &options, &directory));
    print_result(&opening);
    if (directory)
        obey(worker, directory);
    return qs_worker_close(worker) == QS_OK ? 0 : 1;
}
