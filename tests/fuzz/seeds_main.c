/* Runs a target over its seeded inputs or, given a folder, writes them there as a corpus. */
#include "fuzz.h"

#include <limits.h>

#define SEEDS 300

static struct seed make_seed(unsigned number)
{
    struct seed seed = {0};

    sim_open(number, NULL);
    target_seed(&seed);
    if (number % 4 == 0 && seed.size > 0) {
        size_t place = sim_random_below(seed.size);
        seed.bytes[place] = (uint8_t)sim_random();
    }
    sim_close();
    return seed;
}

static bool write_seed(const char *folder, unsigned number)
{
    struct seed seed = make_seed(number);
    char path[PATH_MAX];

    (void)snprintf(path, sizeof(path), "%s/seed-%u", folder, number);
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(seed.bytes, 1, seed.size, file) == seed.size;
    if (file && fclose(file) == 0 && written)
        return true;
    perror(path);
    return false;
}

int main(int argc, char **argv)
{
    unsigned deep = 0;

    abort_on_failure();
    for (unsigned number = 1; number <= SEEDS; number++) {
        if (argc == 1) {
            struct seed seed = make_seed(number);
            deep += target_run(&(struct input){seed.bytes, seed.size});
        } else if (!write_seed(argv[1], number)) {
            return 1;
        }
    }
    if (argc == 1) {
        printf("%u of %d inputs got all the way\n", deep, SEEDS);
        (void)fflush(stdout);
        assert_in_range(deep, SEEDS / 10, SEEDS - 1);
    }
    return 0;
}
