/* Event queues. The provider reports nothing in them, so they hold what the program writes. */
#include "objects.h"
#include "wait.h"

#define MAX_EVENT_BYTES 65536
#define LEAST_CAPACITY 1024

struct event {
    STAILQ_ENTRY(event) link;
    uint32_t kind;
    size_t size;
    char bytes[];
};

struct events {
    struct fid_eq handle;
    struct fabric *fabric;
    pthread_mutex_t lock;
    STAILQ_HEAD(, event) list;
    size_t room;
    int wait_fd; /* Readable while the list has anything. */
};

static ssize_t take_first(struct events *events, uint32_t *kind, void *buffer, size_t size,
                          uint64_t flags)
{
    struct event *event = STAILQ_FIRST(&events->list);

    if (!event)
        return -FI_EAGAIN;
    if (size < event->size)
        return -FI_ETOOSMALL;
    size = event->size;
    *kind = event->kind;
    memcpy(buffer, event->bytes, size);
    if (!(flags & FI_PEEK)) {
        STAILQ_REMOVE_HEAD(&events->list, link);
        free(event);
        events->room++;
        if (STAILQ_EMPTY(&events->list))
            wait_reset(events->wait_fd);
    }
    return (ssize_t)size;
}

static ssize_t read_event(struct fid_eq *handle, uint32_t *kind, void *buffer, size_t size,
                          uint64_t flags)
{
    struct events *events = OBJECT_OF(events, handle);

    pthread_mutex_lock(&events->lock);
    ssize_t result = take_first(events, kind, buffer, size, flags);
    pthread_mutex_unlock(&events->lock);
    return result;
}

static ssize_t await_event(struct fid_eq *handle, uint32_t *kind, void *buffer, size_t size,
                           int timeout_ms, uint64_t flags)
{
    int wait_fd = OBJECT_OF(events, handle)->wait_fd;
    uint64_t deadline_ns = deadline_after(timeout_ms);
    ssize_t result = 0;

    if (wait_fd == NO_WAIT_FD)
        return -FI_EINVAL;
    do
        result = read_event(handle, kind, buffer, size, flags);
    while (result == -FI_EAGAIN && wait_until(wait_fd, deadline_ns));
    return result;
}

static ssize_t write_event(struct fid_eq *handle, uint32_t kind, const void *buffer, size_t size,
                           uint64_t flags)
{
    struct events *events = OBJECT_OF(events, handle);

    if (size > MAX_EVENT_BYTES)
        return -FI_EMSGSIZE;
    struct event *event = malloc(sizeof(*event) + size);
    if (!event)
        return -FI_ENOMEM;
    event->kind = kind;
    event->size = size;
    memcpy(event->bytes, buffer, size);
    pthread_mutex_lock(&events->lock);
    bool has_room = events->room > 0;
    if (has_room) {
        events->room--;
        STAILQ_INSERT_TAIL(&events->list, event, link);
        wait_signal(events->wait_fd);
    } else {
        free(event);
    }
    pthread_mutex_unlock(&events->lock);
    return has_room ? (ssize_t)size : -FI_EAGAIN;
}

static ssize_t read_error(struct fid_eq *handle, struct fi_eq_err_entry *entry, uint64_t flags)
{
    return -FI_EAGAIN;
}

static const char *describe_error(struct fid_eq *handle, int error, const void *data, char *buffer,
                                  size_t size)
{
    return give_text(fi_strerror(error), buffer, size);
}

int events_try_wait(struct fid *handle)
{
    struct events *events = OBJECT_OF(events, handle);

    if (events->wait_fd == NO_WAIT_FD)
        return -FI_EINVAL;
    pthread_mutex_lock(&events->lock);
    bool is_empty = STAILQ_EMPTY(&events->list);
    pthread_mutex_unlock(&events->lock);
    return is_empty ? 0 : -FI_EAGAIN;
}

static int control(struct fid *handle, int command, void *argument)
{
    return wait_control(OBJECT_OF(events, handle)->wait_fd, command, argument);
}

static int close_events(struct fid *handle)
{
    struct events *events = OBJECT_OF(events, handle);

    for (struct event *event = STAILQ_FIRST(&events->list), *next = NULL; event; event = next) {
        next = STAILQ_NEXT(event, link);
        free(event);
    }
    atomic_fetch_sub(&events->fabric->users, 1);
    wait_close(events->wait_fd);
    pthread_mutex_destroy(&events->lock);
    free(events);
    return 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_events), .bind = UNSUPPORTED,
                                     .control = control};

static struct fi_ops_eq event_calls = {
    .size = sizeof(event_calls),
    .read = read_event,
    .readerr = read_error,
    .write = write_event,
    .sread = await_event,
    .strerror = describe_error,
};

int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **result,
                void *context)
{
    struct events *events = malloc(sizeof(*events));

    if (!events)
        return -FI_ENOMEM;
    *events = (struct events){
        .handle = {{FI_CLASS_EQ, context, &object_calls}, &event_calls},
        .fabric = OBJECT_OF(fabric, fabric),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .room = attributes->size > LEAST_CAPACITY ? attributes->size : LEAST_CAPACITY,
    };
    STAILQ_INIT(&events->list);
    int error = wait_open(attributes->wait_obj, &events->wait_fd);
    if (error) {
        free(events);
        return error;
    }
    atomic_fetch_add(&events->fabric->users, 1);
    *result = &events->handle;
    return 0;
}
