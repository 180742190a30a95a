/* The provider as a libfabric program sees it. FI_QUIESCE_TRANSPORT picks the transport. */
#include "side.h"

int main(int count, char **words)
{
    if (count == 3 && strcmp(words[1], "--victim") == 0)
        return play_victim(words[2]);
    if (count == 2 && strcmp(words[1], "--full-domain") == 0)
        return run_full_domain_test();
    if (count == 2 && strcmp(words[1], "--pinning") == 0)
        return run_pinning_test();
    if (count == 2 && strcmp(words[1], "--gpu") == 0)
        return run_gpu_tests();
    if (count == 2)
        cmocka_set_test_filter(words[1]);
    int failures = run_info_tests();
    failures += run_message_tests();
    failures += run_many_tests();
    failures += run_access_tests();
    failures += run_atomic_tests();
    failures += run_counter_tests();
    failures += run_order_tests();
    failures += run_promise_tests();
    failures += run_wait_tests();
    failures += run_lock_test();
    return failures != 0;
}
