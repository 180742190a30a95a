/*
 * How the last writer ended, by its record:
 *
 *   stopped    Its last sync succeeded. The epoch goes on.
 *   failed     A sync failed. A new epoch begins, and says so.
 *   running    It was killed. The epoch goes on if a witness would know of a failed write.
 *   asking     It was killed while it asked the witness, which answers once. A new epoch begins.
 *   otherwise  Nothing is known, as after a reboot or a move. A new epoch begins.
 */
#include "volume/epoch.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The seal holds only for this image in this boot, so a record that was copied means nothing. */
static struct record record_of(const struct epoch_keeper *keeper, const char *ending,
                               uint64_t detail)
{
    struct record record = {keeper->epoch, keeper->identity->boot};

    digest_add_text(&record.seal, keeper->identity->text);
    digest_add_text(&record.seal, ending);
    digest_add_number(&record.seal, detail);
    return record;
}

static struct record running_record(const struct epoch_keeper *keeper)
{
    return record_of(keeper, "running", keeper->witness.instance);
}

static struct record failed_record(const struct epoch_keeper *keeper)
{
    return record_of(keeper, "failed", 0);
}

/* It lapses if another program writes to the file. */
static struct record stopped_record(const struct epoch_keeper *keeper)
{
    struct stat status;
    struct timespec modified = {0};

    if (fstat(keeper->image->fd, &status) == 0 && S_ISREG(status.st_mode))
        modified = status.st_mtim;
    return record_of(keeper, "stopped",
                     (uint64_t)modified.tv_sec * QS_SECOND + (uint64_t)modified.tv_nsec);
}

static bool match(struct record a, struct record b)
{
    return memcmp(&a.seal, &b.seal, sizeof(a.seal)) == 0;
}

static bool store(const struct epoch_keeper *keeper, struct record record)
{
    return record_store(&keeper->place, &record);
}

static void begin_epoch(struct epoch_keeper *keeper, uint64_t flags)
{
    keeper->epoch.flags = flags;
    randombytes_buf(&keeper->epoch.number, sizeof(keeper->epoch.number));
    keeper->is_unproven = false;
}

/* Takes up the recorded epoch, or begins one. */
static void inherit(struct epoch_keeper *keeper)
{
    struct record last;

    begin_epoch(keeper, 0);
    if (!record_load(&keeper->place, &last))
        return;
    keeper->is_unproven =
        keeper->witness.kind != WITNESS_NONE && match(last, running_record(keeper));
    if (keeper->is_unproven || match(last, stopped_record(keeper)))
        keeper->epoch = last.epoch;
    else if (match(last, failed_record(keeper)))
        keeper->epoch.flags = VOLUME_AFTER_FAILED_SYNC;
}

/* Checks a killed server's epoch against the file system, which syncs all of that. */
static void ask_file_system(struct epoch_keeper *keeper)
{
    if (!store(keeper, record_of(keeper, "asking", 0)))
        begin_epoch(keeper, 0);
    else if (syncfs(keeper->image->fd) != 0)
        begin_epoch(keeper, VOLUME_AFTER_FAILED_SYNC);
    store(keeper, running_record(keeper));
}

/* Even a reader records a failure, since the next server may not hear of it otherwise. */
static int sync_image(struct epoch_keeper *keeper, bool holds_lock)
{
    bool asks_device = holds_lock && keeper->witness.kind == WITNESS_DEVICE && !keeper->sync_error;

    if (keeper->is_unproven && keeper->witness.kind == WITNESS_FILE_SYSTEM)
        ask_file_system(keeper);
    keeper->is_unproven = false;
    if (asks_device)
        store(keeper, record_of(keeper, "asking", 0));
    int error = image_sync(keeper->image);
    if (error && !keeper->sync_error) {
        keeper->sync_error = error;
        store(keeper, failed_record(keeper));
    } else if (asks_device) {
        store(keeper, running_record(keeper));
    }
    return keeper->sync_error;
}

static void sync_and_stop(struct epoch_keeper *keeper)
{
    if (sync_image(keeper, true) == 0) {
        const struct record record = stopped_record(keeper);
        record_store_on_image(&keeper->place, &record);
    }
}

/* A reader ends a killed writer's work for it. If the lock is taken, that writer lives. */
static void prove_as_reader(struct epoch_keeper *keeper)
{
    if (flock(keeper->image->fd, LOCK_EX | LOCK_NB) != 0) {
        begin_epoch(keeper, 0);
        return;
    }
    inherit(keeper); /* The record may have changed before the lock was taken. */
    if (keeper->is_unproven)
        sync_and_stop(keeper);
    flock(keeper->image->fd, LOCK_UN);
}

void epoch_open(struct epoch_keeper *keeper, const struct image *image,
                const struct identity *identity, bool is_writer)
{
    *keeper = (struct epoch_keeper){.image = image,
                                    .identity = identity,
                                    .place = record_place_of(image->fd, identity),
                                    .witness = witness_of(image->fd),
                                    .is_writer = is_writer};
    inherit(keeper);
    /* A record that cannot be replaced would vouch for this server's changes too. */
    if (is_writer && !store(keeper, running_record(keeper)))
        begin_epoch(keeper, keeper->epoch.flags);
    if (!is_writer && keeper->is_unproven)
        prove_as_reader(keeper);
}

int epoch_sync(struct epoch_keeper *keeper)
{
    return sync_image(keeper, keeper->is_writer);
}

int epoch_close(struct epoch_keeper *keeper)
{
    if (keeper->is_writer)
        sync_and_stop(keeper);
    return keeper->sync_error;
}
