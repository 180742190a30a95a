/* What the tests of matching share. */
#ifndef TESTS_CROWD_MASKS_H
#define TESTS_CROWD_MASKS_H

#include "crowd.h"

/* Posts receives at the server, each with a mask of its own, that take no tag below 2^63. */
void post_decoys(unsigned count);

#endif
