/* The one thing that these tests read from inside a worker. */
#include "steps.h"

#include "message/private.h"

uint64_t matching_steps(const qs_worker *worker)
{
    return worker->messages->matcher.steps;
}
