/* What the programs that take orders on standard input share. Any failure ends the program. */
#ifndef BENCH_DRIVEN_H
#define BENCH_DRIVEN_H

#include <quiesce/quiesce.h>
#include <stdbool.h>

#define ORDER_WORDS 3

/* One line of input. Words that it lacks are empty. */
struct order {
    char words[ORDER_WORDS][32];
};

/* Returns false at the end of the input. */
bool read_order(struct order *order);
/* Reads a number from 1 to `most`. */
size_t number(const char *text, size_t most);

_Noreturn void die(const char *action, const char *cause);
void *allocate(size_t count, size_t size);
void must(qs_status status, const char *action);

#endif
