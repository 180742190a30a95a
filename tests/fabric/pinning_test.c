/* A program that says its regions stay allocated has them registered with the NIC. */
#include "side.h"

#include <stdio.h>

#define REGION_BYTES (8 * MIB)
#define PART_BYTES (64 * (size_t)1024)

static size_t pinned_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    char line[128] = "";

    assert_non_null(status);
    while (strncmp(line, "VmPin:", 6) != 0)
        assert_non_null(fgets(line, sizeof(line), status));
    OK(fclose(status));
    return strtoul(line + 6, NULL, 10) * 1024;
}

static void a_region_stays_pinned_from_its_first_use_until_it_is_closed(void **state)
{
    struct side a;
    struct side b;
    uint8_t *source = bytes_new(REGION_BYTES, CANARY);
    uint8_t *target = bytes_new(PART_BYTES, 0);
    struct fid_mr *local = NULL;
    struct fid_mr *remote = NULL;

    side_open_with(&a, USUAL, 0, FI_MR_ALLOCATED);
    side_open(&b, USUAL, 0);
    side_insert(&a, b.name);
    OK(fi_mr_reg(a.domain, source, REGION_BYTES, FI_WRITE, 0, 0, 0, &local, NULL));
    OK(fi_mr_reg(b.domain, target, PART_BYTES, FI_REMOTE_WRITE, 0, KEY, 0, &remote, NULL));
    for (unsigned turn = 0; turn == 0 || pinned_bytes() < REGION_BYTES; turn++) {
        assert_in_range(turn, 0, 1000);
        OK(fi_write(a.endpoint, source, PART_BYTES, fi_mr_desc(local), OTHER, 0, KEY, state));
        expect(&a, 0, state);
    }
    assert_true(bytes_all(target, PART_BYTES, CANARY));
    OK(fi_close(&local->fid));
    for (unsigned turn = 0; pinned_bytes() >= REGION_BYTES; turn++) {
        assert_in_range(turn, 0, 1000);
        OK(fi_write(a.endpoint, source, 1, NULL, OTHER, 0, KEY, state));
        expect(&a, 0, state);
    }
    OK(fi_close(&remote->fid));
    side_close(&a);
    side_close(&b);
    free(source);
    free(target);
}

int run_pinning_test(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_region_stays_pinned_from_its_first_use_until_it_is_closed),
    };

    return cmocka_run_group_tests_name("pinning", tests, NULL, NULL);
}
