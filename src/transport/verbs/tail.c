/*
 * Checking that a read has arrived. If packets are reordered, Soft-RoCE can report success for a
 * READ whose end is missing. So there its last bytes land in a tail that held a seal, and a seal
 * that is still there costs the lane. The library's own memory is used, since a failed read leaves
 * only the right bytes in the caller's.
 */
#include "os/clock.h"
#include "transport/verbs/verbs.h"

/* Every MTU is a multiple of this. */
#define LEAST_PACKET_BYTES 256
#define SEAL_MIXER UINT64_C(0x9e3779b97f4a7c15)

/* Data that equals it by chance is read again on another lane, with another seal. */
static uint64_t seal_of(const struct verbs_channel *verbs, uint64_t number)
{
    return (verbs->seal + number) * SEAL_MIXER;
}

/* A tail must lie within the last packet, or the one before could break the seal. */
uint32_t verbs_tail_split(uint32_t size)
{
    uint32_t odd_bytes = size % LEAST_PACKET_BYTES;

    return size > LEAST_PACKET_BYTES && odd_bytes > 0 && odd_bytes < VERBS_TAIL_BYTES
               ? size - 2 * VERBS_TAIL_BYTES
               : 0;
}

void verbs_tail_add(struct verbs_channel *verbs, struct ibv_send_wr *read, char *destination)
{
    struct ibv_sge *parts = read->sg_list;
    uint8_t *tail = verbs_tail_of(verbs, read->wr_id);

    if (parts[0].length <= VERBS_TAIL_BYTES)
        return;
    if (verbs->seal == 0)
        verbs->seal = os_now_ns();
    uint64_t seal = seal_of(verbs, read->wr_id);
    memcpy(tail, &seal, sizeof(seal));
    parts[0].length -= VERBS_TAIL_BYTES;
    parts[1] = (struct ibv_sge){(uintptr_t)tail, VERBS_TAIL_BYTES, verbs->buffers_key->lkey};
    read->num_sge = 2;
    verbs_work(verbs, read->wr_id)->tail_to = destination + parts[0].length;
}

bool verbs_tail_take(struct verbs_channel *verbs, uint64_t number, void *to)
{
    uint64_t found = 0;

    memcpy(&found, verbs_tail_of(verbs, number), sizeof(found));
    if (found == seal_of(verbs, number))
        return false;
    memcpy(to, &found, sizeof(found));
    return true;
}
