#include "services/volume/claim_store.h"

#include "base/private_fd.h"
#include "services/volume/error_tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define VERSION 1
#define SEALED_BYTES (16 + VOLUME_CLAIMANT_BYTES)
#define SEAL_BYTES 8
#define RECORD_BYTES (SEALED_BYTES + SEAL_BYTES)
#define ATTRIBUTE "user.quiesce.writer"
#define SYSTEM_FOLDER "/var/lib/quiesce"
#define RECORD_PATH_BYTES (PATH_MAX + 128)

static void encode(const struct claim_store *store, const struct volume_claim *claim,
                   uint8_t bytes[RECORD_BYTES])
{
    struct digest seal = store->scope;

    wire_store(bytes, VERSION);
    wire_store(bytes + 8, claim->term);
    volume_claimant_encode(&claim->claimant, bytes + 16);
    digest_add(&seal, bytes, SEALED_BYTES);
    memcpy(bytes + SEALED_BYTES, seal.bytes, SEAL_BYTES);
}

static const char *path_of(const struct claim_store *store, char path[RECORD_PATH_BYTES])
{
    (void)snprintf(path, RECORD_PATH_BYTES, "%s/%s", store->folder, store->name);
    return path;
}

/* Replacing an attribute that is missing changes nothing, and tells whether it could be set. */
static bool takes_attribute(int fd)
{
    return fgetxattr(fd, ATTRIBUTE, NULL, 0) >= 0 ||
           (errno != ENOTSUP && (fsetxattr(fd, ATTRIBUTE, "", 0, XATTR_REPLACE) == 0 ||
                                 (errno != ENOTSUP && errno != EPERM)));
}

static qs_status open_again(struct claim_store *store, const char *path, const struct stat *image)
{
    struct stat again;

    store->image_fd = PRIVATE_FD(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (store->image_fd < 0 || fstat(store->image_fd, &again) != 0)
        return fail_errno(errno, "open %s", path);
    if (again.st_dev != image->st_dev || again.st_ino != image->st_ino)
        return FAIL(QS_BUSY, "%s was replaced while it was being opened; try again", path);
    return QS_OK;
}

/* A record in the system's folder counts even for a user who cannot replace it. */
static void choose_default_folder(struct claim_store *store)
{
    const char *home = secure_getenv("HOME");
    char path[RECORD_PATH_BYTES];

    (void)snprintf(store->folder, sizeof(store->folder), SYSTEM_FOLDER);
    bool is_usable = access(path_of(store, path), F_OK) == 0 || access(SYSTEM_FOLDER, W_OK) == 0 ||
                     (errno == ENOENT && access("/var/lib", W_OK) == 0);
    if (!is_usable && home && home[0] == '/')
        (void)snprintf(store->folder, sizeof(store->folder), "%.2048s/.local/state/quiesce", home);
}

static qs_status take_folder(struct claim_store *store, const char *folder)
{
    struct stat status;
    char cause[128];

    if (realpath(folder, store->folder) && stat(store->folder, &status) == 0) {
        if (S_ISDIR(status.st_mode) && access(store->folder, W_OK | X_OK) == 0)
            return QS_OK;
        errno = S_ISDIR(status.st_mode) ? errno : ENOTDIR;
    }
    return FAIL(QS_INVALID,
                "cannot use '%.200s' as the state folder: %s; make it, and let this "
                "user write to it",
                folder, strerror_r(errno, cause, sizeof(cause)));
}

qs_status claim_store_open(struct claim_store *store, const char *path, int fd,
                           const struct identity *identity, const qs_volume_server_options *options)
{
    const char *id = options->id ? options->id : identity->text;
    const char *folder = options->state_folder;
    struct stat image;

    *store = (struct claim_store){.image_fd = -1};
    digest_add_text(&store->scope, id);
    /* The image's own id gives it one record under any name, but is not the same on another host.
     */
    (void)snprintf(store->name, sizeof(store->name), "volume-%s.writer",
                   folder || identity->is_temporary ? id : identity->text);
    if (folder && take_folder(store, folder) != QS_OK)
        return QS_INVALID;
    if (fstat(fd, &image) != 0)
        return fail_errno(errno, "examine %s", path);
    if (S_ISREG(image.st_mode) && takes_attribute(fd))
        return open_again(store, path, &image);
    if (folder)
        return QS_OK;
    choose_default_folder(store);
    /* An image with a stated id may go to another host, have a writer there, and come back. */
    if (options->id) {
        digest_add(&store->scope, &identity->boot, sizeof(identity->boot));
        digest_add_number(&store->scope, error_tracker_of(fd).instance);
    }
    return QS_OK;
}

void claim_store_close(struct claim_store *store)
{
    private_fd_close(store->image_fd);
    store->image_fd = -1;
}

static int close_keeping_errno(int fd, int result)
{
    int error = errno;

    if (fd >= 0)
        close(fd);
    errno = error;
    return result;
}

static ssize_t read_record(const struct claim_store *store, uint8_t *bytes, size_t room)
{
    char path[RECORD_PATH_BYTES];

    if (store->image_fd >= 0)
        return fgetxattr(store->image_fd, ATTRIBUTE, bytes, room);
    int fd = open(path_of(store, path), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return close_keeping_errno(fd, fd < 0 ? -1 : (int)read(fd, bytes, room));
}

/* A folder that this user may not enter has no record that it could ever have trusted. */
static bool is_missing(const struct claim_store *store, int error)
{
    return error == ENODATA || error == ENOENT ||
           (error == EACCES && store->image_fd < 0 && access(store->folder, X_OK) != 0);
}

struct volume_claim claim_store_load(struct claim_store *store)
{
    const struct volume_claim none = {VOLUME_NO_TERM};
    uint8_t bytes[RECORD_BYTES + 1];
    uint8_t expected[RECORD_BYTES];
    ssize_t size = read_record(store, bytes, sizeof(bytes));

    store->may_exist = size >= 0 || !is_missing(store, errno);
    store->is_unsynced = size >= 0 && store->image_fd >= 0; /* Its server may have been killed. */
    if (size != RECORD_BYTES)
        return none;
    const struct volume_claim claim = {wire_load(bytes + 8), volume_claimant_decode(bytes + 16)};
    encode(store, &claim, expected);
    return memcmp(bytes, expected, RECORD_BYTES) == 0 ? claim : none;
}

/* The first failure may be that of some earlier write to the image, which a flush will report. */
static int sync_attribute(int fd)
{
    return fsync(fd) == 0 ? 0 : fsync(fd);
}

/*
 * An fsync() waits for all the image's data, which may take minutes just after a copy. So a first
 * record waits for the first flush: if a reboot loses it, there is none.
 */
static int write_attribute(struct claim_store *store, const uint8_t bytes[RECORD_BYTES])
{
    bool replaces = store->may_exist;

    if (fsetxattr(store->image_fd, ATTRIBUTE, bytes, RECORD_BYTES, 0) != 0)
        return -1;
    store->may_exist = true;
    store->is_unsynced = !replaces;
    return replaces ? sync_attribute(store->image_fd) : 0;
}

static void make_folders(const char *folder)
{
    char path[PATH_MAX];

    for (size_t i = 1; folder[i - 1]; i++) {
        if (folder[i] != '/' && folder[i])
            continue;
        (void)snprintf(path, sizeof(path), "%.*s", (int)i, folder);
        (void)mkdir(path, S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH);
    }
}

static int sync_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_CLOEXEC | O_DIRECTORY);

    return close_keeping_errno(fd, fd < 0 ? -1 : fsync(fd));
}

/* It is written in place, which works on a full disk. A torn record fails its seal. */
static int write_file(struct claim_store *store, const uint8_t bytes[RECORD_BYTES])
{
    const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    const mode_t mode = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
    char path[RECORD_PATH_BYTES];

    make_folders(store->folder);
    int fd = open(path_of(store, path), flags, mode);
    /* Another user, such as root, served it last. */
    if (fd < 0 && errno == EACCES && unlink(path) == 0)
        fd = open(path, flags, mode);
    if (fd < 0)
        return -1;
    errno = ENOSPC; /* That is what a short write means. */
    bool is_written = write(fd, bytes, RECORD_BYTES) == RECORD_BYTES;
    store->may_exist |= is_written;
    if (close_keeping_errno(fd, is_written && ftruncate(fd, RECORD_BYTES) == 0 ? fsync(fd) : -1))
        return -1;
    return sync_folder(store->folder);
}

/* This need not be synced: the record that a reboot could bring back is of a client that closed. */
static void remove_record(struct claim_store *store)
{
    char path[RECORD_PATH_BYTES];

    if ((store->image_fd >= 0 ? fremovexattr(store->image_fd, ATTRIBUTE)
                              : unlink(path_of(store, path))) == 0)
        store->may_exist = false;
}

qs_status claim_store_save(struct claim_store *store, const struct volume_claim *claim,
                           struct failure *failure)
{
    uint8_t bytes[RECORD_BYTES];
    char cause[128];

    if (claim->term == VOLUME_NO_TERM) {
        remove_record(store);
        return QS_OK;
    }
    encode(store, claim, bytes);
    if ((store->image_fd >= 0 ? write_attribute(store, bytes) : write_file(store, bytes)) == 0)
        return QS_OK;
    return failure_format(failure, store->may_exist ? QS_IO_ERROR : QS_UNCONFIRMED,
                          "the server cannot record the volume's writer in %.120s: %s, so %s; %s",
                          store->image_fd >= 0 ? "the image's attribute " ATTRIBUTE : store->folder,
                          strerror_r(errno, cause, sizeof(cause)),
                          store->may_exist ? "it cannot fence the last one"
                                           : "a restart will fence that client",
                          store->image_fd >= 0 ? "check the image's disk"
                                               : "give it a folder that it can write (--state-dir)")
        ->status;
}

qs_status claim_store_revoke(struct claim_store *store, struct failure *failure)
{
    const struct volume_claim nobody = {random_word() | 1};

    if (!store->may_exist)
        return QS_OK;
    if (claim_store_save(store, &nobody, failure) != QS_OK)
        return failure->status;
    remove_record(store);
    return QS_OK;
}

void claim_store_sync(struct claim_store *store)
{
    if (atomic_exchange(&store->is_unsynced, false) && sync_attribute(store->image_fd) != 0)
        store->is_unsynced = true;
}
