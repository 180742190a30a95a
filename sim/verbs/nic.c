/* The devices of the world, and the faults that tests give them. */
#include "verbs/model.h"

#include <sys/uio.h>

struct kept {
    struct kept *next;
    max_align_t bytes[];
};

struct nic_host {
    enum sim_profile profile;
    enum sim_counting counting;
    enum ibv_mtu mtu;
    uint32_t path_bytes;
    uint64_t placement_delay_ns;
    struct sim_nic_usage usage;
    bool rejects_as_stale;
    const char *refused_step;
    struct nic_device *devices[SIM_LINKS];
};

struct sim_nic_abuses nic_abuses;
struct sim_nic_costs nic_costs;
static struct iovec protected_range;
static struct nic_host hosts[SIM_MAX_HOSTS];
static struct kept *all_kept;
static uint32_t last_number;
static struct nic_queue_pair **numbered;
static uint32_t numbered_capacity;

void *nic_keep(size_t size)
{
    struct kept *kept = sim_alloc(sizeof(*kept) + size);

    kept->next = all_kept;
    all_kept = kept;
    return kept->bytes;
}

uint32_t nic_next_number(void)
{
    return ++last_number;
}

uint32_t nic_number_queue_pair(struct nic_queue_pair *queue_pair)
{
    uint32_t number = nic_next_number();

    if (number >= numbered_capacity) {
        struct nic_queue_pair **grown = nic_keep(sizeof(void *) * 2 * number);
        copy_bytes(grown, numbered, sizeof(void *) * numbered_capacity);
        numbered = grown;
        numbered_capacity = 2 * number;
    }
    numbered[number] = queue_pair;
    return number;
}

struct nic_queue_pair *nic_queue_pair_numbered(uint32_t number)
{
    if (number >= numbered_capacity || !numbered[number])
        sim_fail("no queue pair has the number %u", number);
    return numbered[number];
}

void sim_nics_open(uint32_t packet_bytes)
{
    assert(packet_bytes > 0);
    memset(hosts, 0, sizeof(hosts));
    for (unsigned host = 0; host < SIM_MAX_HOSTS; host++)
        sim_nics_set_mtu(host, packet_bytes);
    nic_abuses = (struct sim_nic_abuses){0};
    nic_costs = (struct sim_nic_costs){0};
    protected_range = (struct iovec){0};
    last_number = numbered_capacity = 0;
    nic_cm_open();
}

void sim_nics_close(void)
{
    while (all_kept) {
        struct kept *kept = all_kept;
        all_kept = kept->next;
        sim_free(kept);
    }
}

unsigned nic_current_host(void)
{
    if (!sim_current())
        sim_fail("verbs were called outside any process");
    return sim_process_host(sim_current());
}

bool nic_host_has_driver(unsigned host)
{
    return hosts[host].profile != SIM_NO_DEVICE;
}

struct nic_device *nic_device_at(unsigned host, unsigned link)
{
    assert(host < SIM_MAX_HOSTS && link < SIM_LINKS);
    return hosts[host].devices[link];
}

void sim_nics_install(unsigned host, enum sim_profile profile)
{
    hosts[host].profile = profile;
    if (!sim_profile_counts_packets(profile))
        hosts[host].counting = SIM_COUNTS_NOTHING;
    for (unsigned link = 0; link < SIM_LINKS; link++)
        sim_nic_restore(host, link);
}

void sim_nic_restore(unsigned host, unsigned link)
{
    if (nic_device_at(host, link) || !nic_host_has_driver(host))
        return;
    struct nic_device *device = nic_keep(sizeof(*device));
    device->verbs.node_type = IBV_NODE_CA;
    device->verbs.transport_type = IBV_TRANSPORT_IB;
    (void)snprintf(device->verbs.name, sizeof(device->verbs.name), "sim%u", link);
    (void)snprintf(device->verbs.ibdev_path, sizeof(device->verbs.ibdev_path), "/sim%u", link);
    device->host = host;
    device->link = link;
    device->traits = nic_traits_of(hosts[host].profile);
    list_init(&device->queue_pairs);
    list_init(&device->shared_contexts);
    list_init(&device->opened_contexts);
    hosts[host].devices[link] = device;
    sim_trace("device %u.%u appears", host, link);
}

void sim_nic_remove(unsigned host, unsigned link)
{
    struct nic_device *device = nic_device_at(host, link);

    if (!device)
        return;
    sim_trace("device %u.%u is removed", host, link);
    device->removed = true;
    hosts[host].devices[link] = NULL;
    LIST_FOR_EACH (queue_pair, &device->queue_pairs, struct nic_queue_pair, in_device) {
        sim_count("reached: device removed under a queue pair");
        nic_queue_pair_halt(queue_pair);
    }
    nic_cm_remove_device(device);
}

void sim_nic_cut(unsigned host, unsigned link, bool cut)
{
    if (nic_device_at(host, link))
        nic_device_at(host, link)->cut = cut;
}

struct sim_path nic_path(unsigned from_host, unsigned to_host, unsigned link)
{
    const struct nic_device *from = nic_device_at(from_host, link);
    const struct nic_device *to = nic_device_at(to_host, link);
    struct sim_path path = *sim_path(from_host, to_host, link);

    path.cut |= (from && from->cut) || (to && to->cut);
    return path;
}

void sim_nic_use_iwarp(unsigned host, unsigned link)
{
    nic_device_at(host, link)->verbs.node_type = IBV_NODE_RNIC;
    nic_device_at(host, link)->verbs.transport_type = IBV_TRANSPORT_IWARP;
}

void sim_nics_place_on_nodes(void)
{
    static const char *const paths[SIM_LINKS] = {"/sim0/device/numa_node", "/sim1/device/numa_node",
                                                 "/sim2/device/numa_node",
                                                 "/sim3/device/numa_node"};

    for (unsigned link = 0; link < SIM_LINKS; link++)
        sim_put_file(paths[link], link < 2 ? "0\n" : "1\n", 2);
}

void sim_nics_protect(const void *address, size_t size)
{
    protected_range = (struct iovec){(void *)address, size};
}

bool nic_is_protected(const void *address, size_t size)
{
    uintptr_t start = (uintptr_t)protected_range.iov_base;

    return (uintptr_t)address < start + protected_range.iov_len &&
           (uintptr_t)address + size > start;
}

void sim_nics_delay_placement(unsigned host, uint64_t delay_ns)
{
    hosts[host].placement_delay_ns = delay_ns;
}

uint64_t nic_placement_delay_ns(const struct nic_device *device)
{
    return hosts[device->host].placement_delay_ns;
}

void sim_nics_set_costs(const struct sim_nic_costs *costs)
{
    nic_costs = costs ? *costs : (struct sim_nic_costs){0};
}

struct sim_nic_usage *nic_usage_of(const struct nic_device *device)
{
    return &hosts[device->host].usage;
}

struct sim_nic_usage sim_nic_usage(unsigned host)
{
    return hosts[host].usage;
}

void sim_nic_set_driver(unsigned host, unsigned link, enum sim_driver_fault fault)
{
    struct nic_device *device = nic_device_at(host, link);

    if (!device)
        return;
    sim_trace("device %u.%u has driver fault %u", host, link, (unsigned)fault);
    device->driver = fault;
    LIST_FOR_EACH (queue_pair, &device->queue_pairs, struct nic_queue_pair, in_device) {
        if (queue_pair->stop_ignored)
            nic_queue_pair_stop(queue_pair);
        nic_flush_soon(queue_pair);
    }
}

void sim_nics_set_counting(unsigned host, enum sim_counting counting)
{
    hosts[host].counting = counting;
}

enum sim_counting nic_host_counting(unsigned host)
{
    return hosts[host].counting;
}

void sim_nics_set_mtu(unsigned host, uint32_t packet_bytes)
{
    hosts[host].mtu = IBV_MTU_256;
    while (hosts[host].mtu < IBV_MTU_4096 && nic_mtu_bytes(hosts[host].mtu) < packet_bytes)
        hosts[host].mtu++;
}

enum ibv_mtu nic_host_mtu(unsigned host)
{
    return hosts[host].mtu;
}

void sim_nics_narrow_paths_to(unsigned host, uint32_t packet_bytes)
{
    hosts[host].path_bytes = packet_bytes;
}

bool nic_packet_fits(unsigned from_host, unsigned to_host, uint32_t size)
{
    const struct nic_host *to = &hosts[to_host];

    return size <= nic_mtu_bytes(hosts[from_host].mtu) && size <= nic_mtu_bytes(to->mtu) &&
           (to->path_bytes == 0 || size <= to->path_bytes);
}

void sim_nics_reject_as_stale(unsigned host)
{
    hosts[host].rejects_as_stale = true;
}

bool nic_host_finds_stale(unsigned host)
{
    bool stale = hosts[host].rejects_as_stale;

    hosts[host].rejects_as_stale = false;
    if (stale)
        sim_count("fault: a connection is rejected as stale");
    return stale;
}

void sim_nic_delay_responses(unsigned host, unsigned link, uint64_t delay_ns)
{
    struct nic_device *device = nic_device_at(host, link);

    if (device)
        device->response_delay_ns = delay_ns;
}

void sim_nics_refuse(unsigned host, const char *step)
{
    hosts[host].refused_step = step;
}

bool nic_host_refuses(unsigned host, const char *step, const char *count_name)
{
    bool refuses = hosts[host].refused_step && strcmp(hosts[host].refused_step, step) == 0;

    if (refuses)
        sim_count(count_name);
    return refuses;
}

bool nic_step_fails(const char *step, const char *count_name)
{
    if (!nic_host_refuses(nic_current_host(), step, count_name) && !sim_call_fails(count_name))
        return false;
    errno = ENOMEM;
    return true;
}

struct victim {
    struct nic_queue_pair *queue_pair;
    struct nic_work *work;
    uint64_t candidates;
};

/* Each candidate so far is equally likely to be the victim. */
static void consider_victims(struct nic_queue_pair *queue_pair, struct victim *victim)
{
    for (uint64_t number = queue_pair->completed; number < queue_pair->posted; number++) {
        struct nic_work *work = nic_work_at(queue_pair, number);
        enum ibv_wr_opcode opcode = work->message.opcode;

        if ((opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_RDMA_WRITE) && work->message.size > 0 &&
            work->status == IBV_WC_SUCCESS && sim_one_in(++victim->candidates)) {
            victim->queue_pair = queue_pair;
            victim->work = work;
        }
    }
}

bool sim_nic_fail_request(struct sim_process *process, bool blame_request)
{
    struct victim victim = {0};

    for (unsigned link = 0; link < SIM_LINKS; link++) {
        struct nic_device *device = nic_device_at(sim_process_host(process), link);
        if (!device)
            continue;
        LIST_FOR_EACH (queue_pair, &device->queue_pairs, struct nic_queue_pair, in_device) {
            if (queue_pair->object.process == process && queue_pair->state == IBV_QPS_RTS)
                consider_victims(queue_pair, &victim);
        }
    }
    if (!victim.work)
        return false;
    sim_trace("qp %u: a request is made to fail", victim.queue_pair->verbs.qp_num);
    victim.work->status = blame_request ? IBV_WC_REM_ACCESS_ERR : IBV_WC_FATAL_ERR;
    nic_requester_wake(victim.queue_pair);
    return true;
}

static unsigned count_pending(unsigned host, unsigned link, bool receives)
{
    struct nic_device *device = nic_device_at(host, link);
    uint64_t count = 0;

    if (!device)
        return 0;
    LIST_FOR_EACH (queue_pair, &device->queue_pairs, struct nic_queue_pair, in_device)
        count += receives ? queue_pair->receives_posted - queue_pair->receives_completed
                          : queue_pair->posted - queue_pair->completed;
    return (unsigned)count;
}

unsigned sim_nic_in_flight(unsigned host, unsigned link)
{
    return count_pending(host, link, false);
}

unsigned sim_nic_receives_ready(unsigned host, unsigned link)
{
    return count_pending(host, link, true);
}

struct sim_nic_abuses sim_nic_abuses(void)
{
    return nic_abuses;
}
