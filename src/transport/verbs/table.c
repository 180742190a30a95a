/* The transport's table. */
#include "transport/verbs/verbs.h"

static void verbs_shut_down(qs_worker *worker)
{
    struct verbs_driver *driver = worker->transports->verbs;

    if (!driver)
        return;
    worker->transports->verbs = NULL;
    LIST_DRAIN (device, &driver->devices, struct verbs_device, link)
        verbs_device_retire(device);
    verbs_driver_put(driver);
}

const struct transport verbs_transport = {
    .kind = QS_TRANSPORT_RDMA,
    .rank = 1,
    .eager_bytes = 8 * KIB + 256,
    .batch_bytes = 2 * KIB,
    .slice_bytes = VERBS_SLICE_BYTES,
    .window_slices = 8,
    .request_parts = VERBS_MAX_PIECES,
    .reaches = verbs_reaches,
    .direct_writes = true,
    .has_nic = true,
    .check = verbs_check,
    .listen = verbs_listen,
    .connect = verbs_connect,
    .shut_down = verbs_shut_down,
    .write = verbs_write,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .probe = verbs_probe,
    .has_delivered = verbs_has_delivered,
    .stop = verbs_stop,
    .release = verbs_release,
    .expose = verbs_expose,
    .key = verbs_key,
    .conceal = verbs_conceal,
    .post = verbs_post,
    .read_guard = verbs_read_guard,
    .is_near = verbs_is_near,
    .commit = verbs_commit,
    .next_packet = verbs_next_packet,
    .count_packets = verbs_count_packets,
};
