/* Stands between the library and libibverbs, for the variant that hides a device's vendor. */
#include "variant.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#define HARDWARE_VENDOR 0x2c9

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    __typeof__(ibv_query_device) *real = NULL;

    *(void **)&real = dlsym(RTLD_NEXT, "ibv_query_device");
    int error = real(context, device_attr);
    if (variant.hides_vendor)
        device_attr->vendor_id = HARDWARE_VENDOR;
    return error;
}
