#include "objects.h"

static int close_fabric(struct fid *handle)
{
    struct fabric *fabric = OBJECT_OF(fabric, handle);

    if (atomic_load(&fabric->users) > 0)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    int error = 0;

    for (int i = 0; i < count && !error; i++) {
        if (queues[i]->fclass == FI_CLASS_CQ)
            error = queue_try_wait(queues[i]);
        else if (queues[i]->fclass == FI_CLASS_CNTR)
            error = counter_try_wait(queues[i]);
        else
            error = queues[i]->fclass == FI_CLASS_EQ ? events_try_wait(queues[i]) : -FI_EINVAL;
    }
    return error;
}

static struct fi_ops object_calls = {CLOSED_BY(close_fabric), .bind = UNSUPPORTED,
                                     .control = UNSUPPORTED};

static struct fi_ops_fabric fabric_calls = {
    .size = sizeof(fabric_calls),
    .domain = domain_open,
    .passive_ep = UNSUPPORTED,
    .eq_open = events_open,
    .wait_open = UNSUPPORTED,
    .trywait = try_wait,
    .domain2 = UNSUPPORTED,
};

int fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **result, void *context)
{
    struct fabric *fabric = calloc(1, sizeof(*fabric));

    if (!fabric)
        return -FI_ENOMEM;
    fabric->handle = (struct fid_fabric){
        {FI_CLASS_FABRIC, context, &object_calls}, &fabric_calls, attributes->api_version};
    *result = &fabric->handle;
    return 0;
}
