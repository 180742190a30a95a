/* The check on Soft-RoCE's reads. The test plays the device. */
#include "fixture.h"
#include "transport/verbs/verbs.h"

#define WORKS 16

static uint8_t buffers[WORKS * VERBS_TAIL_BYTES];
static struct work works[WORKS];
static struct ibv_mr buffers_key;

UNIT_TEST(read_counts_only_if_its_last_bytes_came)
{
    static struct verbs_channel verbs;
    static const char source[] = "the bytes of a read";

    verbs = (struct verbs_channel){.buffers = buffers,
                                   .buffers_key = &buffers_key,
                                   .shape.depth = WORKS - 1,
                                   .sends.works = works};
    /* Twice round the ring, so that each tail also starts with the bytes of an earlier read. */
    for (uint64_t number = 0; number < 2 * (uint64_t)WORKS; number++) {
        char destination[sizeof(source)] = "";
        struct ibv_sge parts[2] = {{(uintptr_t)destination, sizeof(source)}};
        struct ibv_send_wr read = {.wr_id = number, .sg_list = parts, .num_sge = 1};

        verbs_tail_add(&verbs, &read, destination);
        assert_true(read.num_sge == 2 && parts[0].length + parts[1].length == sizeof(source));
        void *to = verbs_work(&verbs, number)->tail_to;

        memcpy(destination, source, parts[0].length);
        assert_false(verbs_tail_take(&verbs, number, to));
        assert_int_equal(strlen(destination), parts[0].length);

        memcpy(buffers + (parts[1].addr - (uintptr_t)buffers), source + parts[0].length,
               parts[1].length);
        assert_true(verbs_tail_take(&verbs, number, to));
        assert_string_equal(destination, source);
    }
}

static bool has_tail_in_one_packet(uint32_t size, uint32_t mtu)
{
    return size <= VERBS_TAIL_BYTES || (size - 1) / mtu == (size - VERBS_TAIL_BYTES) / mtu;
}

UNIT_TEST(no_tail_spans_two_packets)
{
    for (uint32_t mtu = 256; mtu <= 4096; mtu *= 2) {
        for (uint32_t size = 1; size < 3 * 4096; size++) {
            uint32_t split = verbs_tail_split(size);

            assert_true(split == 0 || size - split > VERBS_TAIL_BYTES);
            assert_true(has_tail_in_one_packet(split, mtu) &&
                        has_tail_in_one_packet(size - split, mtu));
        }
    }
}
