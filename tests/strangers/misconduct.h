#ifndef STRANGERS_MISCONDUCT_H
#define STRANGERS_MISCONDUCT_H

/* Adds the tests that only shared memory has. */
void ring_scenarios_register(void);

#endif
