#include "os/cuda.h"

#include <dlfcn.h>

/* The driver is never unloaded: it has threads of its own. */
enum os_cuda_result os_cuda_find(struct cuda *cuda, bool may_load)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | (may_load ? 0 : RTLD_NOLOAD));
    bool has_all = true;

    if (!driver)
        return OS_CUDA_ABSENT;
#define FIND(name, parameters) has_all &= (*(void **)&cuda->name = dlsym(driver, #name)) != NULL;
    CUDA_CALLS(FIND)
#undef FIND
    return has_all ? OS_CUDA_READY : OS_CUDA_TOO_OLD;
}
