/* What tests control in the stand-ins for libibverbs and librdmacm. */
#ifndef SIM_VERBS_NIC_H
#define SIM_VERBS_NIC_H

#include "world/world.h"

/* profile.c has each one's limits and quirks. */
enum sim_profile {
    SIM_NO_DEVICE,
    SIM_MLX5,
    SIM_MLX5_NO_WINDOWS,
    SIM_BNXT_RE,
    SIM_IRDMA,
    SIM_ERDMA,
    SIM_RXE,
    SIM_PROFILES
};

#define SIM_PROFILE_NAMES "mlx5, mlx5-no-windows, bnxt_re, irdma, erdma, rxe"

const char *sim_profile_name(enum sim_profile profile);
/* SIM_NO_DEVICE if none has that name. */
enum sim_profile sim_profile_named(const char *name);
/* Whether its windows can be allocated, and check their bounds. */
bool sim_profile_has_sound_windows(enum sim_profile profile);
bool sim_profile_counts_packets(enum sim_profile profile);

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
/* RDMA packets to and from the device are lost, while TCP on its link goes on. */
void sim_nic_cut(unsigned host, unsigned link, bool cut);
/* The device runs iWARP, and not RoCE. Listening on it is a failure: that takes a TCP port. */
void sim_nic_use_iwarp(unsigned host, unsigned link);
/* Tells each context that the device's port has gone down, or up. It cuts no path. */
void sim_nic_announce_port(unsigned host, unsigned link, bool is_up);
/* Devices on links 0 and 1 are on NUMA node 0, and the others on node 1. */
void sim_nics_place_on_nodes(void);
/* As after fork(): the child's rdma_cm has the parent's device contexts, which it must not use. */
void sim_nics_inherit(const struct sim_process *child, const struct sim_process *parent);
/* This memory is mapped read-only, so it cannot be pinned for writing. */
void sim_nics_protect(const void *address, size_t size);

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

/*
 * The host's devices acknowledge a WRITE up to this long before its bytes are in memory. A READ or
 * a SEND that follows on the same queue pair pushes them there.
 */
void sim_nics_delay_placement(unsigned host, uint64_t delay_ns);

/* Acknowledgements and READ data take this much longer to reach the device's queue pairs. */
void sim_nic_delay_responses(unsigned host, unsigned link, uint64_t delay_ns);
/*
 * From now on one set-up step always fails on the host, and is counted as "fault: STEP fails". It
 * is a call such as "ibv_create_cq", or "address resolution", "route resolution" or
 * "binding a window". NULL for none.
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

/* What a timed NIC takes. See sim_set_timed(). */
struct sim_nic_costs {
    uint64_t gigabits_per_second;
    uint64_t packet_overhead_bytes;
    /* Of the caller's core. */
    uint64_t doorbell_ns;      /* Each ibv_post_send(). */
    uint64_t work_request_ns;  /* Each send or receive that is posted. */
    uint64_t poll_ns;          /* Each ibv_poll_cq(). */
    uint64_t register_ns;      /* Each region or window that is made, */
    uint64_t register_page_ns; /* and each 4 KiB of a region. Freeing costs half as much. */
    /* Of the send queue. */
    uint64_t window_work_ns; /* Each bind or invalidation. */
};

/* Makes every NIC take exactly these times. NULL gives them back to chance. */
void sim_nics_set_costs(const struct sim_nic_costs *costs);

/* What a host's devices have been asked to do. */
struct sim_nic_usage {
    uint64_t registrations;
    uint64_t registered_bytes; /* By all of those. */
    uint64_t relaxed_bytes;    /* Of those, with relaxed ordering. */
    uint64_t pinned_bytes;     /* Now. */
    uint64_t inline_sends;
    uint64_t most_pieces;        /* In one work request. */
    uint64_t completion_vectors; /* A bit for each that has been used. */
    uint64_t unread_events;      /* Asynchronous ones, now. */
    uint64_t bytes_sent[SIM_LINKS];
};

struct sim_nic_usage sim_nic_usage(unsigned host);

/* Any of these, if it ever happens, is a fault in the library. Counted since sim_nics_open(). */
struct sim_nic_abuses {
    uint64_t not_ready;   /* A send found no receive. */
    uint64_t overruns;    /* Of a completion queue. */
    uint64_t queues_full; /* A post was refused for lack of room. */
};

struct sim_nic_abuses sim_nic_abuses(void);

#endif
