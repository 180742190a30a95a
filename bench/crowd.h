/* What the parts of quiesce-crowd share. Any failure ends the program with its cause. */
#ifndef BENCH_CROWD_H
#define BENCH_CROWD_H

#include <quiesce/quiesce.h>
#include <stdbool.h>
#include <sys/types.h>

#define EVENTS_PER_POLL 64

enum tag {
    TAG_BULK,
    TAG_PING,
    TAG_CENSUS
};

/* A worker in a child process. It checks bulk messages, and answers pings and censuses. */
struct server {
    pid_t process;
    char address[QS_ADDRESS_BYTES];
};

/* crowd.c */
void require(bool holds, const char *otherwise);
void check(qs_status status);
/* Polls once, and returns how many operations completed. All must succeed. */
unsigned poll_completions(qs_worker *worker);
void pin_to(int core);

/* crowd_peers.c */
qs_worker *worker_open(void);
/* Given a core, it spins there. Given -1, it sleeps when it can. */
struct server server_start(const char *address, int core);
void server_stop(const struct server *server);
/* Sends 8 bytes and spins until the answer is here. */
uint64_t ask(qs_worker *worker, qs_peer peer, enum tag tag);
/* Connects so many peers, moves 1 MiB from each and idles for 2 s. Returns their worker. */
qs_worker *crowd_gather(const struct server *server, unsigned peers);

/* crowd_match.c */
void measure_matching(const char *address, bool posted, bool scattered, unsigned pairs);

#endif
