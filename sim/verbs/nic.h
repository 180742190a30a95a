/* What tests control in the stand-ins for libibverbs and librdmacm. */
#ifndef SIM_VERBS_NIC_H
#define SIM_VERBS_NIC_H

#include "world/world.h"

enum sim_profile {
    SIM_NO_DEVICE,
    SIM_SOUND_WINDOWS, /* As mlx5: no fence before a local invalidate, READs placed in any order. */
    SIM_RXE_WINDOWS,   /* As Soft-RoCE: bounds unchecked, and a second invalidate is fatal. */
    SIM_NO_WINDOWS,    /* Claims type 2 windows, and cannot allocate one. */
    SIM_RXE_DISGUISED, /* The same as Soft-RoCE but for its vendor, so that its windows are used. */
    SIM_PROFILES
};

/*
 * After sim_open(): gives each host no device. The packet size sets how finely bytes move. It is
 * rounded to one that verbs have, from 256 to 4,096, and is every port's MTU.
 */
void sim_nics_open(uint32_t packet_bytes);
/* After sim_close(). */
void sim_nics_close(void);
/* Gives the host one device on each link. */
void sim_nics_install(unsigned host, enum sim_profile profile);

void sim_nic_remove(unsigned host, unsigned link);
void sim_nic_restore(unsigned host, unsigned link);

enum sim_driver_fault {
    SIM_DRIVER_SOUND,
    SIM_DRIVER_NEVER_FLUSHES, /* A queue pair in the error state gives no completions. */
    /* Nor does it stop, and destroying it fails with EBUSY, until the driver is sound again. */
    SIM_DRIVER_STUCK
};

void sim_nic_set_driver(unsigned host, unsigned link, enum sim_driver_fault fault);

/* What ibv_query_qp() says of the packets that a queue pair has carried out. */
enum sim_counting {
    SIM_COUNTS_PACKETS,
    SIM_COUNTS_NOTHING,      /* As irdma: it gives the sequence number that was set at the start. */
    SIM_COUNTS_UNTIL_STOPPED /* The call fails in the error state. */
};

void sim_nics_set_counting(unsigned host, enum sim_counting counting);

/* The most bytes of data in a packet that the host's ports send or take, from 256 to 4,096. */
void sim_nics_set_mtu(unsigned host, uint32_t packet_bytes);
/* Packets with more data are lost on their way to the host, though no port shows it. 0 for none. */
void sim_nics_narrow_paths_to(unsigned host, uint32_t packet_bytes);

/* The host's kernel rejects the next connection request as stale. */
void sim_nics_reject_as_stale(unsigned host);

/* Acknowledgements and READ data take this much longer to reach the device's queue pairs. */
void sim_nic_delay_responses(unsigned host, unsigned link, uint64_t delay_ns);
/*
 * From now on one set-up step always fails on the host, and is counted as "fault: STEP fails". It
 * is a call such as "ibv_create_cq", or "address resolution" or "route resolution". NULL for none.
 */
void sim_nics_refuse(unsigned host, const char *step);

/*
 * Fails one READ or WRITE that the process has in flight, chosen at random, with an access error
 * or, if not `blame_request`, a fatal error of its queue pair. Returns false if it has none.
 */
bool sim_nic_fail_request(struct sim_process *process, bool blame_request);
/*
 * Work requests of the host's that are posted on the link and not complete. Receives do not count.
 */
unsigned sim_nic_in_flight(unsigned host, unsigned link);
/* Receives of the host's on the link that wait for a message. */
unsigned sim_nic_receives_ready(unsigned host, unsigned link);

/* Any of these, if it ever happens, is a fault in the library. Counted since sim_nics_open(). */
struct sim_nic_abuses {
    uint64_t not_ready;   /* A send found no receive. */
    uint64_t overruns;    /* Of a completion queue. */
    uint64_t queues_full; /* A post was refused for lack of room. */
};

struct sim_nic_abuses sim_nic_abuses(void);

#endif
