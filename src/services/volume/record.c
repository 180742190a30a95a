#include "services/volume/record.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define VERSION 2
#define RECORD_BYTES (40 + DIGEST_BYTES)
#define ATTRIBUTE "user.quiesce.epoch"

static void encode(const struct record *record, uint8_t bytes[RECORD_BYTES])
{
    wire_store(bytes, VERSION);
    volume_epoch_encode(record->epoch, bytes + 8);
    wire_store(bytes + 24, record->size);
    wire_store(bytes + 32, record->modified_ns);
    memcpy(bytes + 40, record->seal.bytes, DIGEST_BYTES);
}

struct record_place record_place_of(int image_fd, const struct identity *identity)
{
    struct record_place place = {.image_fd = image_fd};

    (void)snprintf(place.path, sizeof(place.path), "/dev/shm/quiesce-volume-%u-%s",
                   (unsigned)geteuid(), identity->text);
    return place;
}

/* Anyone can make a file in that folder, so only this user's counts. */
static ssize_t read_own_file(const char *path, uint8_t *bytes, size_t size)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

    if (fd < 0)
        return -1;
    bool is_own = fstat(fd, &status) == 0 && status.st_uid == geteuid();
    ssize_t got = is_own ? read(fd, bytes, size) : -1;
    close(fd);
    return got;
}

bool record_load(const struct record_place *place, struct record *record)
{
    uint8_t bytes[RECORD_BYTES + 1];
    ssize_t size = fgetxattr(place->image_fd, ATTRIBUTE, bytes, sizeof(bytes));

    if (size < 0)
        size = read_own_file(place->path, bytes, sizeof(bytes));
    if (size != RECORD_BYTES || wire_load(bytes) != VERSION)
        return false;
    record->epoch = volume_epoch_decode(bytes + 8);
    record->size = wire_load(bytes + 24);
    record->modified_ns = wire_load(bytes + 32);
    memcpy(record->seal.bytes, bytes + 40, DIGEST_BYTES);
    return true;
}

bool record_store(const struct record_place *place, const struct record *record)
{
    uint8_t bytes[RECORD_BYTES];

    encode(record, bytes);
    unlink(place->path);
    int fd = open(place->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool stored = fd >= 0 && write(fd, bytes, sizeof(bytes)) == (ssize_t)sizeof(bytes);
    if (fd >= 0)
        close(fd);
    bool is_alone = fgetxattr(place->image_fd, ATTRIBUTE, NULL, 0) < 0 ||
                    fremovexattr(place->image_fd, ATTRIBUTE) == 0;
    return stored && is_alone;
}

void record_store_on_image(const struct record_place *place, const struct record *record)
{
    uint8_t bytes[RECORD_BYTES];

    encode(record, bytes);
    if (fsetxattr(place->image_fd, ATTRIBUTE, bytes, sizeof(bytes), 0) == 0)
        unlink(place->path);
    else
        record_store(place, record);
}
