/** @file Tests the volume's API on the transport of the address given. */
#include "rig.h"

static const struct {
    const char *name;
    int (*run)(void);
} groups[] = {
    {"order", run_order_tests},           {"data", run_data_tests},
    {"durability", run_durability_tests}, {"identity", run_identity_tests},
    {"errors", run_error_tests},          {"writer", run_writer_tests},
    {"shape", run_shape_tests},           {"client", run_client_tests},
};

int main(int count, char **words)
{
    int groups_run = 0;
    int failures = 0;

    if (count == 4 && strcmp(words[1], "serve") == 0)
        return server_main(words + 2);
    rig.first_address = words[1];
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (count == 2 || (count == 3 && strcmp(words[2], groups[i].name) == 0)) {
            failures += groups[i].run();
            groups_run++;
        }
    }
    if (groups_run > 0)
        return failures > 0;
    fprintf(stderr,
            "usage: %s ADDRESS [order|data|durability|identity|errors|writer|shape|client]\n",
            words[0]);
    return 2;
}
