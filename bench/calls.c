/*
 * Usage: PROGRAM serve ADDRESS
 *        PROGRAM call ADDRESSES DEPTH
 *
 * The caller keeps DEPTH echoes of 64 bytes in flight. For each number of milliseconds on its
 * input it runs that long, and prints its successes a second, their 99th percentile in
 * microseconds, and its failures. Calls stay in flight from one run to the next.
 */
#include "calls.h"

#include "perf/histogram.h"

#include <stdio.h>
#include <string.h>

static struct {
    char request[CALL_BYTES];
    uint64_t began_ns; /* Zero if that was before this run. */
} slots[MAX_DEPTH];

static struct histogram times_ns;
static uint64_t successes;
static uint64_t failures;
static uint64_t now_ns;

static void start(size_t slot)
{
    memcpy(slots[slot].request, &now_ns, sizeof(now_ns));
    slots[slot].began_ns = now_ns;
    calls_start(slot, slots[slot].request);
}

void calls_take(size_t slot, const void *response, size_t size)
{
    if (response && (size != CALL_BYTES || memcmp(response, slots[slot].request, size) != 0))
        die("check an echo", "it differs from its request");
    now_ns = qs_now_ns();
    successes += response != NULL;
    failures += response == NULL;
    if (response && slots[slot].began_ns != 0)
        histogram_add(&times_ns, now_ns - slots[slot].began_ns, 1);
    start(slot);
}

static void run_for(uint64_t time_ns, size_t depth)
{
    uint64_t began_ns = qs_now_ns();

    times_ns = (struct histogram){0};
    successes = failures = 0;
    for (size_t slot = 0; slot < depth; slot++)
        slots[slot].began_ns = 0;
    while (!qs_has_passed(began_ns + time_ns))
        calls_wait();
    printf("%.0f %.2f %llu\n", (double)successes * 1e9 / (double)(qs_now_ns() - began_ns),
           (double)histogram_percentile(&times_ns, 99) / 1e3, (unsigned long long)failures);
    (void)fflush(stdout);
}

int main(int argc, char **argv)
{
    struct order order;

    if (argc == 3 && strcmp(argv[1], "serve") == 0) {
        calls_serve(argv[2]);
        return 0;
    }
    if (argc != 4 || strcmp(argv[1], "call") != 0)
        die("read the arguments", "give 'serve ADDRESS' or 'call ADDRESSES DEPTH'");
    size_t depth = number(argv[3], MAX_DEPTH);
    calls_connect(argv[2]);
    for (size_t slot = 0; slot < depth; slot++)
        start(slot);
    while (read_order(&order))
        run_for(number(order.words[0], 1000000) * QS_MS, depth);
    return 0;
}
