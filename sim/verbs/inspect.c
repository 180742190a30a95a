#include "verbs/inspect.h"

#include "verbs/model.h"

static bool has_entries(struct ibv_cq *verbs)
{
    const struct nic_completion_queue *queue = NIC_OF(verbs, nic_completion_queue);

    return queue->added != queue->taken;
}

bool sim_nic_has_completions(const struct sim_process *process)
{
    for (unsigned link = 0; link < SIM_LINKS; link++) {
        const struct nic_device *device = nic_device_at(sim_process_host(process), link);
        if (!device)
            continue;
        LIST_FOR_EACH (pair, &device->queue_pairs, struct nic_queue_pair, in_device) {
            if (pair->object.process == process && pair->state == IBV_QPS_RTS &&
                !pair->stop_ignored &&
                (has_entries(pair->verbs.send_cq) || has_entries(pair->verbs.recv_cq)))
                return true;
        }
    }
    return false;
}
