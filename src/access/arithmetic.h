/* The functions of atomic operations, on memory of this process. */
#ifndef ACCESS_ARITHMETIC_H
#define ACCESS_ARITHMETIC_H

#include "base/basics.h"

#include <quiesce/atomic.h>

/* A function and a type for which qs_atomic_size() is not zero, and that size. */
struct formula {
    uint8_t function;
    uint8_t type;
    uint8_t element_bytes;
};

/* How many lists it takes: none, operands, or operands and values to compare. */
static inline unsigned formula_inputs(struct formula formula)
{
    return formula.function == QS_ATOMIC_LOAD ? 0 : formula.function < QS_ATOMIC_STORE_BITS ? 1 : 2;
}

/* The lists of one run. Those that it does not use are NULL. None need be aligned. */
struct operands {
    const uint8_t *operand;
    const uint8_t *compare;
    uint8_t *result;
};

/* Applies it to each element of `size` aligned bytes, and moves the lists on. */
void formula_apply(struct formula formula, void *target, size_t size, struct operands *operands);

#endif
