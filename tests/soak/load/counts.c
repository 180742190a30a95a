#include "counts.h"

#include "common/output.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_PRINTED_FINDINGS 20

uint64_t counts[COUNTS];

static const char *const names[COUNTS] = {
    [COUNT_CORRUPT] = "corrupt",
    [COUNT_STRAY_WRITES] = "stray_writes",
    [COUNT_READS] = "reads",
    [COUNT_PINNED_READS] = "pinned_reads",
    [COUNT_READ_KIB] = "read_kib",
    [COUNT_NOT_FOUND] = "not_found",
    [COUNT_TORN_MISSES] = "torn_misses",
    [COUNT_STORED] = "stored",
    [COUNT_COPIED] = "copied",
    [COUNT_DELETED] = "deleted",
    [COUNT_OK] = "ok",
    [COUNT_EXPIRED] = "expired",
    [COUNT_AGAIN] = "again",
    [COUNT_TIMED_OUT] = "timed_out",
    [COUNT_CANCELLED] = "cancelled",
    [COUNT_FAILED] = "failed",
    [COUNT_CANARIES_AFTER_FAILURE] = "canaries_after_failure",
};

void count_finding(enum count kind, const char *key, const char *what)
{
    if (counts[kind]++ < MAX_PRINTED_FINDINGS) {
        say("found %s: %s: %s", names[kind], key, what);
    }
}

void counts_say_progress(void)
{
    char line[LINE_BYTES];
    int used = 0;

    for (size_t kind = 0; kind < COUNTS; kind++) {
        used += snprintf(line + used, sizeof line - (size_t)used, " %s=%" PRIu64, names[kind],
                         counts[kind]);
    }
    say("so far:%s", line);
}

bool counts_report(void)
{
    cJSON *object = cJSON_CreateObject();

    for (size_t kind = 0; kind < COUNTS; kind++) {
        cJSON_AddNumberToObject(object, names[kind], (double)counts[kind]);
    }
    return print_json(object) && (counts[COUNT_CORRUPT] + counts[COUNT_STRAY_WRITES] == 0 ||
                                  fail("the cache broke a promise; see the findings above"));
}
