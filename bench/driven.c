#include "driven.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

bool read_order(struct order *order)
{
    char line[sizeof *order];

    fflush(stdout);
    if (!fgets(line, sizeof line, stdin))
        return false;
    *order = (struct order){0};
    sscanf(line, "%31s %31s %31s", order->words[0], order->words[1], order->words[2]);
    return true;
}

size_t number(const char *text, size_t most)
{
    char *end = NULL;
    size_t value = strtoul(text, &end, 10);

    if (*end || value < 1 || value > most) {
        fprintf(stderr, "%s: '%s' is not a number from 1 to %zu\n", program_invocation_short_name,
                text, most);
        exit(2);
    }
    return value;
}

void die(const char *action, const char *cause)
{
    fprintf(stderr, "%s: cannot %s: %s\n", program_invocation_short_name, action, cause);
    exit(1);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        die("allocate", "out of memory");
    return memory;
}

void must(qs_status status, const char *action)
{
    if (status != QS_OK)
        die(action, qs_last_error());
}
