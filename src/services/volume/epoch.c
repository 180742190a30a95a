/*
 * How the last writer ended, by its record:
 *
 *   stopped    Its last sync succeeded. The epoch goes on.
 *   failed     A sync failed. A new epoch begins, and says so.
 *   running    It was killed. The epoch goes on if an error tracker would know of a failed write.
 *   asking     It was killed while it asked the tracker, which answers once. A new epoch begins.
 *   otherwise  Nothing is known, as after a reboot or a move. A new epoch begins.
 */
#include "services/volume/epoch.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The seal is a hash of this boot, this image and the ending, so a copied record never matches. */
static struct record record_of(const struct epoch_state *state, const char *ending, uint64_t detail)
{
    struct record record = {state->epoch, state->identity->boot};

    digest_add_text(&record.seal, state->identity->text);
    digest_add_text(&record.seal, ending);
    digest_add_number(&record.seal, detail);
    return record;
}

static struct record running_record(const struct epoch_state *state)
{
    return record_of(state, "running", state->tracker.instance);
}

static struct record failed_record(const struct epoch_state *state)
{
    return record_of(state, "failed", 0);
}

static struct record stopped_record(const struct epoch_state *state)
{
    struct record record = record_of(state, "stopped", 0);
    struct stat status;

    if (fstat(state->image->fd, &status) == 0 && S_ISREG(status.st_mode)) {
        record.size = (uint64_t)status.st_size;
        record.modified_ns =
            (uint64_t)status.st_mtim.tv_sec * QS_SECOND + (uint64_t)status.st_mtim.tv_nsec;
    }
    return record;
}

static bool match(struct record a, struct record b)
{
    return memcmp(&a.seal, &b.seal, sizeof(a.seal)) == 0;
}

/* A clean stop lapses if another program writes to the file, but not if one makes it larger. */
static bool is_as_stopped(const struct epoch_state *state, struct record last)
{
    const struct record now = stopped_record(state);

    return match(last, now) && (now.modified_ns == last.modified_ns || now.size > last.size);
}

static bool store(const struct epoch_state *state, struct record record)
{
    return record_store(&state->place, &record);
}

static void begin_epoch(struct epoch_state *state, uint64_t flags)
{
    state->epoch.flags = flags;
    state->epoch.number = random_word();
    state->is_unproven = false;
}

/* Takes up the recorded epoch, or begins one. */
static void inherit(struct epoch_state *state)
{
    struct record last;

    begin_epoch(state, 0);
    if (!record_load(&state->place, &last))
        return;
    state->is_unproven = state->tracker.kind != TRACKER_NONE && match(last, running_record(state));
    if (state->is_unproven || is_as_stopped(state, last))
        state->epoch = last.epoch;
    else if (match(last, failed_record(state)))
        state->epoch.flags = VOLUME_AFTER_FAILED_SYNC;
}

/* Checks a killed server's epoch against the file system, which syncs all of that. */
static void ask_file_system(struct epoch_state *state)
{
    if (!store(state, record_of(state, "asking", 0)))
        begin_epoch(state, 0);
    else if (syncfs(state->image->fd) != 0)
        begin_epoch(state, VOLUME_AFTER_FAILED_SYNC);
    store(state, running_record(state));
}

/* Even a reader records a failure, since the next server may not hear of it otherwise. */
static int sync_image(struct epoch_state *state, bool holds_lock)
{
    bool asks_device = holds_lock && state->tracker.kind == TRACKER_DEVICE && !state->sync_error;

    if (state->is_unproven && state->tracker.kind == TRACKER_FILE_SYSTEM)
        ask_file_system(state);
    state->is_unproven = false;
    if (asks_device)
        store(state, record_of(state, "asking", 0));
    int error = image_sync(state->image);
    if (error && !state->sync_error) {
        state->sync_error = error;
        store(state, failed_record(state));
    } else if (asks_device) {
        store(state, running_record(state));
    }
    return state->sync_error;
}

static void sync_and_stop(struct epoch_state *state)
{
    if (sync_image(state, true) == 0) {
        const struct record record = stopped_record(state);
        record_store_on_image(&state->place, &record);
    }
}

/* A read-only server syncs for a killed writer. If the lock is taken, that writer is alive. */
static void prove_as_reader(struct epoch_state *state)
{
    if (flock(state->image->fd, LOCK_EX | LOCK_NB) != 0) {
        begin_epoch(state, 0);
        return;
    }
    inherit(state); /* The record may have changed before the lock was taken. */
    if (state->is_unproven)
        sync_and_stop(state);
    flock(state->image->fd, LOCK_UN);
}

void epoch_open(struct epoch_state *state, const struct image *image,
                const struct identity *identity, bool is_writer)
{
    *state = (struct epoch_state){.image = image,
                                  .identity = identity,
                                  .place = record_place_of(image->fd, identity),
                                  .tracker = error_tracker_of(image->fd),
                                  .is_writer = is_writer};
    inherit(state);
    /* If the old record cannot be replaced, its epoch must not cover this server's changes. */
    if (is_writer && !store(state, running_record(state)))
        begin_epoch(state, state->epoch.flags);
    if (!is_writer && state->is_unproven)
        prove_as_reader(state);
}

int epoch_sync(struct epoch_state *state)
{
    return sync_image(state, state->is_writer);
}

int epoch_close(struct epoch_state *state)
{
    if (state->is_writer)
        sync_and_stop(state);
    return state->sync_error;
}
