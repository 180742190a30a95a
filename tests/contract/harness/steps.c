/* What real and simulated sides do alike. */
#include "side.h"

PER_SIDE bool polls_between_steps = true;

void run_step(struct side *side, step_function *step, void *argument, size_t size)
{
    if (side == self) {
        step(argument);
        return;
    }
    begin_step(side, step, argument, size);
    end_step(side, argument, size);
}

static void set_polling_step(void *polling)
{
    polls_between_steps = *(bool *)polling;
}

void set_polling(struct side *side, bool polling)
{
    RUN(side, set_polling_step, &polling);
}
