/*
 * Finding the largest packets that a path carries. A switch with a small MTU drops larger ones in
 * silence, and lets a handshake through. So before a channel counts as connected, the connecting
 * side writes and reads one full packet of the other side's scratch page. If that fails, it
 * connects again with a smaller MTU, which it remembers for that host for a while.
 */
#include "os/clock.h"

#include "transport/verbs/verbs.h"

#include <stdlib.h>

#define REMEMBERED_NS (60 * QS_SECOND)

static void host_key(const struct verbs_channel *verbs, uint64_t key[2])
{
    const union ip_address *ip = &verbs->channel.remote.ip;

    key[0] = key[1] = 0;
    if (ip->any.sa_family == AF_INET6)
        memcpy(key, &ip->v6.sin6_addr, sizeof(ip->v6.sin6_addr));
    else
        memcpy(key, &ip->v4.sin_addr, sizeof(ip->v4.sin_addr));
}

static struct narrow_path *find_path(const struct verbs_channel *verbs)
{
    uint64_t key[2];

    host_key(verbs, key);
    return MAP_FIND(&verbs->driver->narrow_paths, key[0], key[1], struct narrow_path, entry);
}

enum ibv_mtu verbs_path_mtu(struct verbs_channel *verbs)
{
    verbs_paths_forget(verbs->driver, os_now_ns());
    const struct narrow_path *path = find_path(verbs);

    return path ? path->mtu : IBV_MTU_4096;
}

/* Returns false if there is no memory for it. */
static bool remember(struct verbs_channel *verbs, enum ibv_mtu mtu)
{
    struct verbs_driver *driver = verbs->driver;
    struct narrow_path *path = find_path(verbs);
    uint64_t key[2];

    if (!path) {
        path = calloc(1, sizeof(*path));
        if (!path)
            return false;
        host_key(verbs, key);
        map_add(&driver->narrow_paths, &path->entry, key[0], key[1]);
    }
    path->mtu = mtu;
    path->until_ns = os_now_ns() + REMEMBERED_NS;
    list_remove_if_linked(&path->link);
    list_append(&driver->narrow_paths_by_age, &path->link);
    return true;
}

/* Each failure costs up to a lane timeout, so there are few steps. Ethernet's 1,500 takes 1,024. */
static void narrow(struct verbs_channel *verbs, const char *why)
{
    enum ibv_mtu smaller = verbs->mtu > IBV_MTU_1024 ? IBV_MTU_1024 : IBV_MTU_256;

    if (verbs->mtu == IBV_MTU_256 || !remember(verbs, smaller)) {
        verbs_lose(verbs, QS_UNREACHABLE, why);
        return;
    }
    /* This status asks for another try on the same transport. */
    const struct failure *failure =
        FAILURE(QS_AGAIN,
                "packets of %u bytes did not cross to rdma://%s and back, so the MTU is now %u; "
                "check the MTU of each switch on the way",
                verbs_mtu_bytes(verbs->mtu), verbs->channel.remote.name, verbs_mtu_bytes(smaller));
    worker_log(verbs->channel.worker, QS_LOG_WARNING, "%s", failure->text);
    REPORT(&verbs->channel, lost, failure);
}

static void connected(struct verbs_channel *verbs)
{
    verbs->sends.retired = verbs->sends.prepared;
    verbs_step(verbs, VERBS_STEP_FORWARD);
    REPORT(&verbs->channel, connected);
}

bool verbs_path_poll(struct verbs_channel *verbs)
{
    struct ibv_wc completion;
    int count = ibv_poll_cq(verbs->completions, 1, &completion);

    if (count < 0 || verbs->sends.post_failed)
        verbs_lose(verbs, QS_UNREACHABLE, "the device refused work");
    else if (count == 0)
        return false;
    else if (completion.status != IBV_WC_SUCCESS)
        narrow(verbs, ibv_wc_status_str(completion.status));
    else if (completion.wr_id == verbs->sends.prepared - 1)
        connected(verbs);
    else
        verbs_lose(verbs, QS_UNREACHABLE, "the other side spoke before it was greeted");
    return true;
}

/* Some NICs have a least ACK timeout, and would go on trying for several lane timeouts. */
static void check_is_late(struct timer *timer)
{
    struct verbs_channel *verbs = CONTAINER_OF(timer, struct verbs_channel, timer);

    if (!verbs_path_poll(verbs))
        narrow(verbs, "no packet was answered");
}

static void prepare_packet(struct verbs_channel *verbs, enum ibv_wr_opcode opcode)
{
    const struct verbs_device *device = verbs->device;
    struct ibv_send_wr *request = verbs_prepare(verbs, opcode, 1, (struct work){WORK_PLAIN});

    request->num_sge = 1;
    *request->sg_list = (struct ibv_sge){(uintptr_t)device->scratch, verbs_mtu_bytes(verbs->mtu),
                                         device->scratch_key->lkey};
    request->wr.rdma.remote_addr = verbs->remote.scratch_address;
    request->wr.rdma.rkey = verbs->remote.scratch_key;
}

void verbs_path_check(struct verbs_channel *verbs)
{
    qs_worker *worker = verbs->channel.worker;

    if (verbs->remote.scratch_address == 0) {
        connected(verbs);
        return;
    }
    prepare_packet(verbs, IBV_WR_RDMA_WRITE);
    prepare_packet(verbs, IBV_WR_RDMA_READ);
    verbs->sends.awaited = true;
    verbs_commit(&verbs->channel);
    timer_set(&worker->timers, &verbs->timer, os_now_ns() + worker->options.lane_timeout_ns,
              check_is_late);
    REPORT(&verbs->channel, signal);
}
