/* An element is carried in the low bytes of a word, as it is on the wire. */
#include "access/arithmetic.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements travel in the host's order");

size_t qs_atomic_size(qs_atomic_function function, qs_atomic_type type)
{
    bool is_on_bits = function >= QS_ATOMIC_AND && function <= QS_ATOMIC_STORE_BITS;

    if (function < QS_ATOMIC_LOAD || function > QS_ATOMIC_STORE_IF_GREATER_OR_EQUAL ||
        type < QS_INT8 || type > QS_DOUBLE)
        return 0;
    if (type >= QS_FLOAT)
        return is_on_bits ? 0 : type == QS_FLOAT ? sizeof(float) : sizeof(double);
    return (size_t)1 << (type - QS_INT8) / 2;
}

static bool is_real(struct formula formula)
{
    return formula.type >= QS_FLOAT;
}

/* A double holds every float, and rounds a sum or a product of two as a float would. */
static double real_of(struct formula formula, uint64_t bits)
{
    float narrow = 0;
    double wide = 0;

    memcpy(&narrow, &bits, sizeof(narrow));
    memcpy(&wide, &bits, sizeof(wide));
    return formula.type == QS_FLOAT ? (double)narrow : wide;
}

static uint64_t bits_of(struct formula formula, double wide)
{
    float narrow = (float)wide;
    uint64_t bits = 0;

    if (formula.type == QS_FLOAT)
        memcpy(&bits, &narrow, sizeof(narrow));
    else
        memcpy(&bits, &wide, sizeof(wide));
    return bits;
}

enum order {
    LESS = 1,
    EQUAL = 2,
    GREATER = 4,
    UNORDERED = 8 /* One is not a number. */
};

static enum order order_of(struct formula formula, uint64_t a, uint64_t b)
{
    if (is_real(formula)) {
        double x = real_of(formula, a);
        double y = real_of(formula, b);

        return x < y ? LESS : x > y ? GREATER : x <= y ? EQUAL : UNORDERED;
    }
    /* With its sign flipped, a signed number orders as an unsigned one does. */
    bool is_signed = (formula.type - QS_INT8) % 2 == 0;
    uint64_t sign = (uint64_t)is_signed << (8 * formula.element_bytes - 1);
    return (a ^ sign) < (b ^ sign) ? LESS : a == b ? EQUAL : GREATER;
}

static uint64_t apply_logic(struct formula formula, uint64_t old, uint64_t operand)
{
    bool a = order_of(formula, old, 0) != EQUAL;
    bool b = order_of(formula, operand, 0) != EQUAL;
    bool result = formula.function == QS_ATOMIC_LOGICAL_AND  ? a && b
                  : formula.function == QS_ATOMIC_LOGICAL_OR ? a || b
                                                             : a != b;

    return is_real(formula) ? bits_of(formula, result) : result;
}

static uint64_t next_value(struct formula formula, uint64_t old, uint64_t operand, uint64_t compare)
{
    static const uint8_t stores_if[] = {
        EQUAL, LESS | GREATER | UNORDERED, LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};

    switch (formula.function) {
    case QS_ATOMIC_LOAD:
        return old;
    case QS_ATOMIC_STORE:
        return operand;
    case QS_ATOMIC_SUM:
        return is_real(formula)
                   ? bits_of(formula, real_of(formula, old) + real_of(formula, operand))
                   : old + operand;
    case QS_ATOMIC_PRODUCT:
        return is_real(formula)
                   ? bits_of(formula, real_of(formula, old) * real_of(formula, operand))
                   : old * operand;
    case QS_ATOMIC_MIN:
        return order_of(formula, operand, old) == LESS ? operand : old;
    case QS_ATOMIC_MAX:
        return order_of(formula, operand, old) == GREATER ? operand : old;
    case QS_ATOMIC_LOGICAL_AND:
    case QS_ATOMIC_LOGICAL_OR:
    case QS_ATOMIC_LOGICAL_XOR:
        return apply_logic(formula, old, operand);
    case QS_ATOMIC_AND:
        return old & operand;
    case QS_ATOMIC_OR:
        return old | operand;
    case QS_ATOMIC_XOR:
        return old ^ operand;
    case QS_ATOMIC_STORE_BITS:
        return (operand & compare) | (old & ~compare);
    default:
        return order_of(formula, compare, old) &
                       stores_if[formula.function - QS_ATOMIC_STORE_IF_EQUAL]
                   ? operand
                   : old;
    }
}

/*
 * A sum of integers is one instruction, which the owner's threads cannot make the worker retry. The
 * rest compare and swap. An element that would stay as it is gets no store, so a load needs only
 * readable memory.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot take parentheses. */
#define DEFINE_APPLY(name, word)                                                                   \
    static word name##_once(struct formula formula, word *target, word operand, word compare)      \
    {                                                                                              \
        if (formula.function == QS_ATOMIC_SUM && !is_real(formula))                                \
            return __atomic_fetch_add(target, operand, __ATOMIC_SEQ_CST);                          \
        word old = __atomic_load_n(target, __ATOMIC_SEQ_CST);                                      \
        word next = 0;                                                                             \
        do                                                                                         \
            next = (word)next_value(formula, old, operand, compare);                               \
        while (next != old && !__atomic_compare_exchange_n(target, &old, next, false,              \
                                                           __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));   \
        return old;                                                                                \
    }                                                                                              \
                                                                                                   \
    static void name(struct formula formula, word *target, size_t count, struct operands lists)    \
    {                                                                                              \
        for (size_t i = 0; i < count; i++) {                                                       \
            word operand = 0;                                                                      \
            word compare = 0;                                                                      \
                                                                                                   \
            if (lists.operand)                                                                     \
                memcpy(&operand, lists.operand + i * sizeof(word), sizeof(word));                  \
            if (lists.compare)                                                                     \
                memcpy(&compare, lists.compare + i * sizeof(word), sizeof(word));                  \
            word old = name##_once(formula, &target[i], operand, compare);                         \
            if (lists.result)                                                                      \
                memcpy(lists.result + i * sizeof(word), &old, sizeof(word));                       \
        }                                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_APPLY(apply_8, uint8_t)
DEFINE_APPLY(apply_16, uint16_t)
DEFINE_APPLY(apply_32, uint32_t)
DEFINE_APPLY(apply_64, uint64_t)

void formula_apply(struct formula formula, void *target, size_t size, struct operands *operands)
{
    if (LIKELY(formula.element_bytes == sizeof(uint64_t)))
        apply_64(formula, target, size / sizeof(uint64_t), *operands);
    else if (formula.element_bytes == sizeof(uint32_t))
        apply_32(formula, target, size / sizeof(uint32_t), *operands);
    else if (formula.element_bytes == sizeof(uint16_t))
        apply_16(formula, target, size / sizeof(uint16_t), *operands);
    else
        apply_8(formula, target, size, *operands);
    operands->operand = operands->operand ? operands->operand + size : NULL;
    operands->compare = operands->compare ? operands->compare + size : NULL;
    operands->result = operands->result ? operands->result + size : NULL;
}
