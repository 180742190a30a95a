/* A test fails if it leaves a descriptor open. Limits that it lowers are put back. */
#ifndef TESTS_UNIT_REAL_FIXTURE_H
#define TESTS_UNIT_REAL_FIXTURE_H

#include "unit.h"

/* Lets the process open only so many more descriptors. */
void allow_descriptors(unsigned count);
void limit_file_size(size_t size);
void restore_limits(void);
/* Returns the path of the test's one file, which now has these bytes. */
const char *write_file(const void *bytes, size_t size);
void await_readable(int fd);
bool is_readable(int fd);

#endif
