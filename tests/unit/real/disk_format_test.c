/* Users keep their disk files across releases, so the format must not drift. */
#include "disk_rig.h"

#include <openssl/crypto.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/*
 * A file of 1 MiB that version 1 wrote, without its zeros. Never change it. One run put blocks 0, 1
 * and 2. The next deleted block 2, and replaced block 0.
 */
static const struct {
    uint64_t offset;
    const char *hex;
} version_1[] = {
    {0, "895175696573636543616368650d0a00010000000000000000001000000000000800000000000000"
        "127b9c018ae16075"},
    {4088, "a66ab41b33f142ed"},
    {4096, "895175696573636543616368650d0a00010000000000000000001000000000000800000000000000"
           "127b9c018ae16075"},
    {8184, "a66ab41b33f142ed"},
    {8192, "0000000000000000ff82b3026840abc680153b20370ef2b9000000000000000005cd4779d89ef8d3"
           "05000000050873706163650000000000000000c010d0810d57aa2505000000000000009800e9de61"
           "3466a02c010000050873706163650100000000000000ffa7ddfccb6e59b23101000000000000cfc7"
           "7240fec29a2e140000000508737061636502"},
    {12288, "0100000000000000b73c8f3ea7334fb4fea0ae230363dbb300100000000000000000000000000000"
            "000000000508737061636502000000000000001c600b965456216f0010000000000000da6fdde661"
            "1498ec0900000005087370616365"},
    {40960, "000102030425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f4041424344454647"
            "48494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f606162636465666768696a6b6c6d6e6f"
            "707172737475767778797a7b7c7d7e7f808182838485868788898a8b8c8d8e8f9091929394959697"
            "98999a9b9c9d9e9fa0a1a2a3a4a5a6a7a8a9aaabacadaeafb0b1b2b3b4b5b6b7b8b9babbbcbdbebf"
            "c0c1c2c3c4c5c6c7c8c9cacbcccdcecfd0d1d2d3d4d5d6d7d8d9dadbdcdddedfe0e1e2e3e4e5e6e7"
            "e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff000102030405060708090a0b0c0d0e0f"
            "101112131415161718191a1b1c1d1e1f2122232425262728292a2b2c2d2e2f303132333435363738"
            "393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f50514a4b4c4d4e4f505152535455565758"
            "595a5b5c5d"},
    {45056, "000102030405060708"},
};

UNIT_TEST(disk_of_version_1_opens)
{
    struct rig *rig = rig_new(MIB);

    for (size_t i = 0; i < COUNT_OF(version_1); i++) {
        const char *hex = version_1[i].hex;
        uint8_t bytes[FORMAT_PAGE_BYTES];
        size_t size = 0;

        assert_true(OPENSSL_hexstr2buf_ex(bytes, sizeof(bytes), &size, hex, 0));
        rig_write_file(rig, bytes, size, version_1[i].offset);
    }
    assert_int_equal(truncate(rig->path, MIB), 0);
    rig_reopen(rig);
    assert_int_equal(rig->visits, 5);
    assert_int_equal(rig->copies[0].size, 9);
    assert_int_equal(rig->copies[1].size, 300);
    assert_int_equal(rig->copies[2].size, 0);
    assert_int_equal(disk_capacity(rig->disk), MIB - 10 * FORMAT_PAGE_BYTES);
    rig_put(rig, 2, 1, 100);
    assert_int_equal(rig->copies[2].place.position, 2 * FORMAT_PAGE_BYTES);
    assert_int_equal(rig->copies[2].place.page, 2);
    rig_finish(rig_start_get(rig, 0, 0, 3));
    rig_free(rig);
}

/* The library sums a block in pieces, and with whichever instructions the processor has. */
UNIT_TEST(disk_checksum_of_a_long_block_keeps_its_recipe)
{
    static uint8_t bytes[DISK_REQUEST_BYTES + 1001];
    static const uint8_t name[8] = {1};
    struct rig *rig = rig_new_open(4 * MIB);
    const struct disk_layout *layout = &rig->disk->file.layout;
    uint64_t seed = XXH3_64bits_withSeed(RIG_NAMESPACE, strlen(RIG_NAMESPACE), layout->salt);

    rig_put(rig, 0, 2, sizeof(bytes));
    rig_read_file(rig, bytes, sizeof(bytes), layout->data_offset + sizeof(bytes));
    seed = XXH3_64bits_withSeed(name, sizeof(name), seed);
    assert_int_equal(rig->copies[1].place.checksum,
                     XXH3_64bits_withSeed(bytes, sizeof(bytes), seed));
    rig_free(rig);
}
