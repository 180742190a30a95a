/* Descriptors and their readiness. No number is used twice, so a stale one is always caught. */
#include "world/kernel.h"

#define FIRST_FD 1000

static struct sim_file **files;
static size_t used;
static size_t room;

static struct sim_file *find(int fd)
{
    if (fd < FIRST_FD || (size_t)(fd - FIRST_FD) >= used || !files[fd - FIRST_FD])
        sim_fail("descriptor %d is used, but is not open", fd);
    return files[fd - FIRST_FD];
}

void sim_files_close(void)
{
    for (size_t i = 0; i < used; i++) {
        if (files[i])
            sim_file_close(files[i]);
    }
    sim_free(files);
    files = NULL;
    used = room = 0;
}

int sim_file_install(struct sim_file *file, const struct sim_file_kind *kind)
{
    if (used == room) {
        room = max_u64(2 * room, 256);
        struct sim_file **grown = sim_alloc(room * sizeof(struct sim_file *));
        copy_bytes(grown, files, used * sizeof(struct sim_file *));
        sim_free(files);
        files = grown;
    }
    file->kind = kind;
    file->fd = (int)(FIRST_FD + used);
    file->owner = sim_current();
    if (file->owner)
        list_prepend(&file->owner->files, &file->in_owner);
    files[used++] = file;
    return file->fd;
}

struct sim_file *sim_file_of(int fd, const struct sim_file_kind *kind)
{
    struct sim_file *file = find(fd);

    if (file->owner && file->owner != sim_caller())
        sim_fail("descriptor %d is used, but belongs to process %u", fd, file->owner->number);
    if (kind && file->kind != kind)
        sim_fail("descriptor %d is used as %s, but is %s", fd, kind->name, file->kind->name);
    return file;
}

struct sim_file *sim_file_if_open(int fd, const struct sim_file_kind *kind)
{
    struct sim_file *file =
        fd >= FIRST_FD && (size_t)(fd - FIRST_FD) < used ? files[fd - FIRST_FD] : NULL;

    return file && file->kind == kind && file->owner == sim_caller() ? file : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes only as deep as pollers watch each other. */
void sim_file_set_readiness(struct sim_file *file, unsigned readiness)
{
    for (; file; file = file->twin) {
        struct sim_watcher *watcher = file->watcher;

        file->readiness = readiness;
        if (!watcher)
            continue;
        if (!(readiness & file->interest))
            list_remove_if_linked(&file->in_ready);
        else if (!is_linked(&file->in_ready))
            list_append(&watcher->ready, &file->in_ready);
        sim_file_set_readiness(&watcher->file, list_empty(&watcher->ready) ? 0 : OS_READABLE);
    }
}

struct sim_file *sim_file_for(struct sim_file *file, const struct sim_watcher *watcher)
{
    for (; file && file->watcher != watcher; file = file->twin) {
        if (!watcher && !file->twin) {
            file->twin = sim_alloc(sizeof(*file));
            file->twin->readiness = file->readiness;
        }
    }
    return file;
}

void sim_file_watch(struct sim_file *file, struct sim_watcher *watcher, unsigned interest,
                    void *token)
{
    if (watcher && !file->watcher) {
        file->watcher = watcher;
        list_append(&watcher->watched, &file->in_watched);
    }
    file->interest = watcher ? interest : 0;
    file->token = token;
    sim_file_set_readiness(file, file->readiness);
    if (!watcher) {
        file->watcher = NULL;
        list_remove_if_linked(&file->in_watched);
    }
}

void sim_file_close(struct sim_file *file)
{
    sim_file_watch(file, NULL, 0, NULL);
    while (file->twin) {
        struct sim_file *twin = file->twin;

        sim_file_watch(twin, NULL, 0, NULL);
        file->twin = twin->twin;
        sim_free(twin);
    }
    list_remove_if_linked(&file->in_owner);
    if (file->fd)
        files[file->fd - FIRST_FD] = NULL;
    file->fd = 0;
    file->owner = NULL;
    file->kind->close(file);
}

static void close_plain(struct sim_file *file)
{
    sim_free(file);
}

int sim_fd_open(void)
{
    static const struct sim_file_kind plain = {"a descriptor", close_plain};

    return sim_file_install(sim_alloc(sizeof(struct sim_file)), &plain);
}

void sim_fd_set_readable(int fd, bool readable)
{
    sim_file_set_readiness(find(fd), readable ? OS_READABLE : 0);
}

void sim_fd_close(int fd)
{
    sim_file_close(find(fd));
}

bool sim_fd_is_readable(int fd)
{
    return find(fd)->readiness & OS_READABLE;
}
