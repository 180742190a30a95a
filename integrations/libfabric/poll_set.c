/* Poll sets: which of several queues have entries, and which counters have changed. */
#include "objects.h"

/* A queue or a counter. */
struct member {
    LIST_ENTRY(member) link;
    struct fid *handle;
    struct queue *queue;
    struct counter *counter;
    uint64_t reported_changes;
};

struct poll_set {
    struct fid_poll handle;
    struct domain *domain;
    LIST_HEAD(, member) members;
};

static bool take_news(struct member *member)
{
    if (member->queue)
        return !queue_is_empty(member->queue);
    uint64_t before = member->reported_changes;
    member->reported_changes = counter_changes(member->counter);
    return member->reported_changes != before;
}

static int poll_members(struct fid_poll *handle, void **contexts, int capacity)
{
    struct poll_set *set = OBJECT_OF(poll_set, handle);
    int count = 0;

    domain_lock(set->domain);
    progress_make(set->domain);
    for (struct member *member = LIST_FIRST(&set->members); member && count < capacity;
         member = LIST_NEXT(member, link)) {
        if (take_news(member))
            contexts[count++] = member->handle->context;
    }
    domain_unlock(set->domain);
    return count;
}

static int attach(struct member *member, const struct domain *domain)
{
    struct queue *queue = OBJECT_OF(queue, member->handle);

    if (member->handle->fclass == FI_CLASS_CNTR)
        return counter_attach(&member->counter, member->handle, domain);
    if (member->handle->fclass != FI_CLASS_CQ || queue->domain != domain)
        return -FI_EINVAL;
    member->queue = queue;
    queue->users++;
    return 0;
}

static int add_member(struct fid_poll *handle, struct fid *other, uint64_t flags)
{
    struct poll_set *set = OBJECT_OF(poll_set, handle);
    struct member *member = malloc(sizeof(*member));

    if (!member)
        return -FI_ENOMEM;
    *member = (struct member){.handle = other};
    domain_lock(set->domain);
    int error = attach(member, set->domain);
    if (!error)
        LIST_INSERT_HEAD(&set->members, member, link);
    domain_unlock(set->domain);
    if (error)
        free(member);
    return error;
}

/* With no handle it removes them all. Gives how many it removed. */
static size_t remove_members(struct poll_set *set, const struct fid *handle)
{
    size_t count = 0;

    for (struct member *member = LIST_FIRST(&set->members), *next = NULL; member; member = next) {
        next = LIST_NEXT(member, link);
        if (handle && member->handle != handle)
            continue;
        if (member->queue)
            member->queue->users--;
        counter_detach(&member->counter);
        LIST_REMOVE(member, link);
        free(member);
        count++;
    }
    return count;
}

static int remove_member(struct fid_poll *handle, struct fid *other, uint64_t flags)
{
    struct poll_set *set = OBJECT_OF(poll_set, handle);

    domain_lock(set->domain);
    bool was_member = other && remove_members(set, other) > 0;
    domain_unlock(set->domain);
    return was_member ? 0 : -FI_EINVAL;
}

static int close_set(struct fid *handle)
{
    struct poll_set *set = OBJECT_OF(poll_set, handle);

    domain_lock(set->domain);
    remove_members(set, NULL);
    set->domain->users--;
    domain_unlock(set->domain);
    free(set);
    return 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_set), .bind = UNSUPPORTED,
                                     .control = UNSUPPORTED};

static struct fi_ops_poll set_calls = {
    .size = sizeof(set_calls),
    .poll = poll_members,
    .poll_add = add_member,
    .poll_del = remove_member,
};

int poll_set_open(struct fid_domain *handle, struct fi_poll_attr *attributes,
                  struct fid_poll **result)
{
    if (attributes && attributes->flags)
        return -FI_EINVAL;
    struct poll_set *set = malloc(sizeof(*set));
    if (!set)
        return -FI_ENOMEM;
    *set = (struct poll_set){.handle = {{FI_CLASS_POLL, NULL, &object_calls}, &set_calls},
                             .domain = OBJECT_OF(domain, handle)};
    domain_lock(set->domain);
    set->domain->users++;
    domain_unlock(set->domain);
    *result = &set->handle;
    return 0;
}
