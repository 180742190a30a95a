/* Runs every test, or those that match a pattern such as 'spool*'. */
#include "unit.h"

#include <stdlib.h>

#define MAX_TESTS 256

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;

void unit_register(const char *name, CMUnitTestFunction run)
{
    if (test_count == MAX_TESTS)
        abort();
    tests[test_count++] = (struct CMUnitTest){name, run, unit_set_up, unit_tear_down};
}

void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

int main(int count, char **arguments)
{
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return _cmocka_run_group_tests("unit", tests, test_count, NULL, NULL) != 0;
}
