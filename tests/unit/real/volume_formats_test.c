/* Users keep volumes' ids, and servers keep records, so what goes into them must not drift. */
#include "fixture.h"
#include "services/volume/claim_store.h"
#include "services/volume/record.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

UNIT_TEST(volume_digest_keeps_its_value)
{
    struct digest digest = {0};
    char text[IDENTITY_TEXT_BYTES];

    digest_add_text(&digest, "text");
    digest_add_number(&digest, 0x0102);
    digest_format(&digest, text);
    assert_string_equal(text, "4adf47961d8ce1d4d85a57738a0e614c");
}

/* The file is in memory, so it has no disk's name. */
UNIT_TEST(volume_id_of_a_file_keeps_its_recipe)
{
    int fd = open(write_file("", 0), O_RDONLY | O_CLOEXEC);
    struct file_handle *handle = calloc(1, sizeof(*handle) + MAX_HANDLE_SZ);
    FILE *machine = fopen("/etc/machine-id", "re");
    char text[IDENTITY_TEXT_BYTES];
    struct digest digest = {0};
    struct identity identity;
    struct statx status;

    digest_add_text(&digest, "quiesce volume identity 1");
    if (machine && fscanf(machine, "%32s", text) == 1)
        digest_add_text(&digest, text);
    assert_int_equal(statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status), 0);
    digest_add_number(&digest, status.stx_ino);
    if (status.stx_mask & STATX_BTIME) {
        digest_add_number(&digest, (uint64_t)status.stx_btime.tv_sec);
        digest_add_number(&digest, status.stx_btime.tv_nsec);
    }
    handle->handle_bytes = MAX_HANDLE_SZ;
    if (name_to_handle_at(fd, "", handle, &(int){0}, AT_EMPTY_PATH) == 0)
        digest_add(&digest, handle->f_handle, handle->handle_bytes);
    digest_format(&digest, text);

    assert_int_equal(identity_find(&identity, fd), QS_OK);
    assert_string_equal(identity.text, text);
    if (machine)
        (void)fclose(machine);
    free(handle);
    close(fd);
}

UNIT_TEST(volume_record_keeps_its_layout)
{
    static const char stored[] = "\2\0\0\0\0\0\0\0"
                                 "\2\1\0\0\0\0\0\0"
                                 "\1\0\0\0\0\0\0\0"
                                 "\3\0\0\0\0\0\0\0"
                                 "\4\0\0\0\0\0\0\0"
                                 "sixteen letters!";
    struct record_place place = {.image_fd = -1, .path = "/dev/shm/quiesce-test-XXXXXX"};
    struct record record;

    int fd = mkstemp(place.path);
    assert_int_equal(write(fd, stored, sizeof(stored) - 1), 56);
    close(fd);
    bool loaded = record_load(&place, &record);
    unlink(place.path);
    assert_true(loaded);
    assert_int_equal(record.epoch.number, 0x0102);
    assert_int_equal(record.epoch.flags, VOLUME_AFTER_FAILED_SYNC);
    assert_int_equal(record.size, 3);
    assert_int_equal(record.modified_ns, 4);
    assert_memory_equal(record.seal.bytes, "sixteen letters!", DIGEST_BYTES);
}

static bool loads_claim(struct claim_store *store, const char *path, const void *bytes, size_t size)
{
    int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);

    assert_int_equal(write(fd, bytes, size), size);
    close(fd);
    const struct volume_claim claim = claim_store_load(store);
    return claim.term == 0x0102 && claim.claimant.number == 3 && !strcmp(claim.claimant.name, "a");
}

UNIT_TEST(volume_claim_keeps_its_layout_and_means_nothing_once_changed)
{
    char path[] = "/dev/shm/quiesce-test-XXXXXX";
    struct claim_store store = {.image_fd = -1, .folder = "/dev/shm"};
    uint8_t stored[160] = {1, [8] = 2, 1, [16] = 3, [24] = 'a'};
    struct digest seal = {0};

    close(mkstemp(path));
    (void)snprintf(store.name, sizeof(store.name), "%s", strrchr(path, '/') + 1);
    digest_add_text(&seal, "vol-a");
    store.scope = seal;
    digest_add(&seal, stored, 152);
    memcpy(stored + 152, seal.bytes, 8);
    bool is_whole = loads_claim(&store, path, stored, sizeof(stored));
    bool is_cut = loads_claim(&store, path, stored, sizeof(stored) - 1);
    store.scope.bytes[0]++;
    bool is_anothers = loads_claim(&store, path, stored, sizeof(stored));
    unlink(path);
    assert_true(is_whole);
    assert_false(is_cut || is_anothers);
    assert_true(store.may_exist);
}
