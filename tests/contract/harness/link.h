/** @file Faults on the link that carries the server's packets, in the guest or the simulator. */
#ifndef CONTRACT_LINK_H
#define CONTRACT_LINK_H

#include "base.h"

/** Gives the link the queue that its faults need. Call it before any traffic. */
void prepare_link(void);

/** Drops every packet from the server. */
void cut_link(void);

/** Holds each for longer than a deadline and its fence take. */
void delay_link(void);

/** Ends the delay, waits for what it held, and returns the bytes that have crossed since it began.
 */
uint64_t let_delay_run_out(void);

/** Undoes any fault on the link. */
void heal_link(void);

#endif
