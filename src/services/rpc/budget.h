/*
 * One of a server's limits, shared among its callers: its calls, or their bytes.
 *
 * Callers take turns, and one alone may use the whole limit. What a slow caller holds cannot be
 * taken back without failing its calls, so it is *set aside*: it stops counting against the limit
 * for the others. Memory stays bounded by a ceiling of three times the limit, and no caller gets
 * more than it leaves free under that ceiling. So slow callers never get all of it.
 */
#ifndef SERVICES_RPC_BUDGET_H
#define SERVICES_RPC_BUDGET_H

#include "base/list.h"

#define BUDGET_CEILING_FACTOR 3

/* What one request waits for or holds. Starts as zeros. */
struct portion {
    struct link link; /* In its share's `needs` while it waits. */
    uint64_t amount;
    uint64_t epoch; /* Its share's when it was taken, or zero. An older one has been set aside. */
};

/* One caller's part in a budget. */
struct share {
    struct link link;  /* In `turns` or `parked`, while it has needs. */
    struct list needs; /* Oldest first. */
    uint64_t active;
    uint64_t aside;
    uint64_t epoch;
    bool is_parked;
    bool is_silent; /* Its caller may be frozen, so nobody waits behind it. */
};

struct budget {
    uint64_t limit;
    uint64_t active;
    uint64_t aside;
    struct list turns;
    struct list parked;   /* Shares that cannot go on for now, and hold nobody up. */
    uint32_t eager_count; /* Shares that have needs and are not silent. */
};

void budget_init(struct budget *budget, uint64_t limit);
void share_init(struct share *share);

static inline bool budget_has_waiters(const struct budget *budget)
{
    return !list_empty(&budget->turns) || !list_empty(&budget->parked);
}

/* Whether any caller may take this much with no need to wait its turn. */
static inline bool budget_is_open(const struct budget *budget, uint64_t amount)
{
    return budget->active + budget->aside + amount <= budget->limit && !budget_has_waiters(budget);
}

void budget_take(struct budget *budget, struct share *share, struct portion *portion);
void budget_wait(struct budget *budget, struct share *share, struct portion *portion);
/* Takes the portion whose turn it is and returns it, or NULL if that must wait. */
struct portion *budget_next(struct budget *budget);
/* Each does nothing unless the portion waits, or is held. */
void budget_stop_waiting(struct budget *budget, struct share *share, struct portion *portion);
void budget_give_back(struct budget *budget, struct share *share, struct portion *portion);

void budget_set_aside(struct budget *budget, struct share *share);
void budget_set_silent(struct budget *budget, struct share *share, bool is_silent);
/* Whether the share waits for room that has been set aside for other callers. */
bool budget_is_crowded_out(const struct budget *budget, const struct share *share);
/* Gives parked shares another try. Call it regularly while any wait. */
void budget_unpark_all(struct budget *budget);

#endif
