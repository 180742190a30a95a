/* The files that os_read_file() sees, and an empty environment. */
#include "os/memory.h"
#include "world/kernel.h"

#include <errno.h>

struct stored_file {
    struct stored_file *older;
    size_t size;
    char bytes[]; /* The contents, and then the path. */
};

static struct stored_file *newest;

void sim_put_file(const char *path, const void *bytes, size_t size)
{
    size_t path_bytes = strlen(path) + 1;
    struct stored_file *file = sim_alloc(sizeof(*file) + size + path_bytes);

    file->older = newest;
    file->size = size;
    copy_bytes(file->bytes, bytes, size);
    memcpy(file->bytes + size, path, path_bytes);
    newest = file;
}

void sim_disk_close(void)
{
    while (newest) {
        struct stored_file *file = newest;
        newest = file->older;
        sim_free(file);
    }
}

ssize_t os_read_file(const char *path, void *bytes, size_t size)
{
    if (sim_call_fails("fault: opening a file fails"))
        return -EMFILE;
    for (const struct stored_file *file = newest; file; file = file->older) {
        if (strcmp(file->bytes + file->size, path) == 0) {
            size = min_u64(size, file->size);
            copy_bytes(bytes, file->bytes, size);
            return (ssize_t)size;
        }
    }
    return -ENOENT;
}

/* A run depends on its seed alone. */
const char *os_variable(const char *name)
{
    (void)name;
    return NULL;
}
