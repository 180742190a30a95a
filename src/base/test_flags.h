/* Worker flags for the tests and the simulator. They are no part of the API. */
#ifndef BASE_TEST_FLAGS_H
#define BASE_TEST_FLAGS_H

/* Verbs: use memory windows even on a device that does not check their bounds. */
#define WORKER_FORCE_WINDOWS (1 << 30)

#endif
