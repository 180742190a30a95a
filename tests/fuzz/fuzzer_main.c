/* libFuzzer's entry points. */
#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

QS_API int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    abort_on_failure();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    target_run(&(struct input){bytes, size});
    /* Outside a simulated process the wrapped allocator leaves libFuzzer's memory alone. */
    assert_null(sim_current());
    return 0;
}
