#include "services/rpc/budget.h"

void budget_init(struct budget *budget, uint64_t limit)
{
    *budget = (struct budget){.limit = limit};
    list_init(&budget->turns);
    list_init(&budget->parked);
}

void share_init(struct share *share)
{
    *share = (struct share){.epoch = 1};
    list_init(&share->needs);
}

static uint64_t held_after(const struct share *share, const struct portion *portion)
{
    return share->active + share->aside + portion->amount;
}

/* Whether the share would hold no more than it leaves free, if callers held `total` before. */
static bool leaves_enough(const struct budget *budget, const struct share *share,
                          const struct portion *portion, uint64_t total)
{
    return held_after(share, portion) + total + portion->amount <=
           BUDGET_CEILING_FACTOR * budget->limit;
}

static bool fits_now(const struct budget *budget, const struct share *share,
                     const struct portion *portion)
{
    return budget->active + portion->amount <= budget->limit &&
           leaves_enough(budget, share, portion, budget->active + budget->aside);
}

/* Whether it will fit once the active calls of other callers have ended. */
static bool fits_soon(const struct budget *budget, const struct share *share,
                      const struct portion *portion)
{
    return held_after(share, portion) <= budget->limit &&
           leaves_enough(budget, share, portion, share->active + budget->aside);
}

static void place(struct budget *budget, struct share *share, bool is_parked)
{
    share->is_parked = is_parked;
    list_move_to_end(is_parked ? &budget->parked : &budget->turns, &share->link);
}

void budget_take(struct budget *budget, struct share *share, struct portion *portion)
{
    portion->epoch = share->epoch;
    share->active += portion->amount;
    budget->active += portion->amount;
}

void budget_wait(struct budget *budget, struct share *share, struct portion *portion)
{
    if (list_empty(&share->needs)) {
        place(budget, share, false);
        budget->eager_count += !share->is_silent;
    }
    list_append(&share->needs, &portion->link);
}

void budget_stop_waiting(struct budget *budget, struct share *share, struct portion *portion)
{
    if (!is_linked(&portion->link))
        return;
    list_remove(&portion->link);
    if (list_empty(&share->needs)) {
        list_remove(&share->link);
        share->is_parked = false;
        budget->eager_count -= !share->is_silent;
    } else if (share->is_parked) {
        place(budget, share, false);
    }
}

/* Later callers wait behind one that will fit soon, so small calls cannot starve a large one. */
struct portion *budget_next(struct budget *budget)
{
    LIST_DRAIN (share, &budget->turns, struct share, link) {
        struct portion *portion = LIST_FIRST(&share->needs, struct portion, link);

        if (!fits_soon(budget, share, portion) || (share->is_silent && budget->eager_count > 0)) {
            place(budget, share, true);
            continue;
        }
        if (!fits_now(budget, share, portion))
            return NULL;
        place(budget, share, false);
        budget_stop_waiting(budget, share, portion);
        budget_take(budget, share, portion);
        return portion;
    }
    return NULL;
}

void budget_give_back(struct budget *budget, struct share *share, struct portion *portion)
{
    if (portion->epoch == 0)
        return;
    if (LIKELY(portion->epoch == share->epoch)) {
        share->active -= portion->amount;
        budget->active -= portion->amount;
    } else {
        share->aside -= portion->amount;
        budget->aside -= portion->amount;
    }
    portion->epoch = 0;
    if (UNLIKELY(share->is_parked))
        place(budget, share, false);
}

void budget_set_aside(struct budget *budget, struct share *share)
{
    budget->active -= share->active;
    budget->aside += share->active;
    share->aside += share->active;
    share->active = 0;
    share->epoch++;
}

void budget_set_silent(struct budget *budget, struct share *share, bool is_silent)
{
    if (!list_empty(&share->needs))
        budget->eager_count = budget->eager_count + share->is_silent - is_silent;
    share->is_silent = is_silent;
}

bool budget_is_crowded_out(const struct budget *budget, const struct share *share)
{
    const struct portion *portion = LIST_FIRST(&share->needs, struct portion, link);

    return portion && held_after(share, portion) <= budget->limit &&
           !fits_soon(budget, share, portion);
}

void budget_unpark_all(struct budget *budget)
{
    LIST_DRAIN (share, &budget->parked, struct share, link)
        place(budget, share, false);
}
