/* Address vectors: the names, which each bound endpoint turns into contacts. */
#include "objects.h"

#include <stdio.h>

static bool holds(const struct vector *vector, fi_addr_t address)
{
    return address < vector->count && vector->names[address].text[0];
}

static int make_room(struct vector *vector)
{
    while (holds(vector, vector->first_free))
        vector->first_free++;
    if (vector->first_free < vector->capacity)
        return 0;
    if (vector->capacity == MAX_ADDRESSES)
        return -FI_ENOSPC;
    size_t capacity = vector->capacity ? 2 * vector->capacity : 16;
    struct name *names = realloc(vector->names, capacity * sizeof(*names));
    if (!names)
        return -FI_ENOMEM;
    vector->names = names;
    vector->capacity = capacity;
    return 0;
}

static void remove_name(struct vector *vector, fi_addr_t address)
{
    for (struct endpoint *one = LIST_FIRST(&vector->domain->endpoints); one;
         one = LIST_NEXT(one, link)) {
        if (one->vector == vector)
            contact_remove(one, address);
    }
    vector->names[address].text[0] = '\0';
    vector->first_free = smaller(vector->first_free, address);
}

static int add_name(struct vector *vector, const struct name *name, fi_addr_t *address)
{
    int error = make_room(vector);

    if (error)
        return error;
    size_t place = vector->first_free;
    vector->names[place] = *name;
    if (place == vector->count)
        vector->count++;
    for (struct endpoint *one = LIST_FIRST(&vector->domain->endpoints); one;
         one = LIST_NEXT(one, link)) {
        struct contact *contact = NULL;

        error = one->vector == vector && !one->is_closing ? contact_find(one, place, &contact) : 0;
        if (error && error != -FI_EAGAIN) {
            remove_name(vector, place);
            return error;
        }
    }
    *address = place;
    return 0;
}

/* Inserts number `index` of a call's names, which is NULL if malformed. Gives how many it added. */
static int insert_one(struct vector *vector, const struct name *name, size_t index,
                      fi_addr_t *addresses, uint64_t flags, void *context)
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    int error = -FI_EINVAL;

    if (name) {
        domain_lock(vector->domain);
        error = add_name(vector, name, &address);
        domain_unlock(vector->domain);
    }
    if (error)
        WARN("cannot insert address number %zu: %s\n", index, fi_strerror(-error));
    if (addresses)
        addresses[index] = address;
    if (flags & FI_SYNC_ERR)
        ((int *)context)[index] = -error;
    return !error;
}

static int check_insertion(uint64_t flags, const void *context)
{
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    return (flags & FI_SYNC_ERR) && !context ? -FI_EINVAL : 0;
}

static int insert(struct fid_av *handle, const void *names, size_t count, fi_addr_t *addresses,
                  uint64_t flags, void *context)
{
    struct vector *vector = OBJECT_OF(vector, handle);
    const struct domain *domain = vector->domain;
    int error = count > MAX_ADDRESSES || (count > 0 && !names) ? -FI_EINVAL
                                                               : check_insertion(flags, context);
    int inserted = 0;

    if (error)
        return error;
    for (size_t i = 0; i < count; i++) {
        const char *given = (const char *)names + i * address_size(&domain->parameters);
        struct name name;
        bool is_valid = name_from_address(&domain->parameters, given, &name);

        if (is_valid && address_is_out_of_reach(&domain->parameters, given)) {
            explain_loopback("a peer is on another host, or in another network namespace, and "
                             "listens on loopback alone");
            is_valid = false;
        }
        inserted += insert_one(vector, is_valid ? &name : NULL, i, addresses, flags, context);
    }
    return inserted;
}

static int insert_service(struct fid_av *handle, const char *node, const char *service,
                          fi_addr_t *address, uint64_t flags, void *context)
{
    struct vector *vector = OBJECT_OF(vector, handle);
    struct name name;
    int error = check_insertion(flags, context);

    if (error)
        return error;
    bool is_valid = name_resolve(&vector->domain->parameters, node, service, &name);
    return insert_one(vector, is_valid ? &name : NULL, 0, address, flags, context);
}

static int remove_addresses(struct fid_av *handle, fi_addr_t *addresses, size_t count,
                            uint64_t flags)
{
    struct vector *vector = OBJECT_OF(vector, handle);
    int error = 0;

    if (flags)
        return -FI_EBADFLAGS;
    domain_lock(vector->domain);
    for (size_t i = 0; i < count; i++) {
        if (holds(vector, addresses[i]))
            remove_name(vector, addresses[i]);
        else
            error = -FI_EINVAL;
    }
    domain_unlock(vector->domain);
    return error;
}

static int look_up(struct fid_av *handle, fi_addr_t address, void *name, size_t *size)
{
    struct vector *vector = OBJECT_OF(vector, handle);

    domain_lock(vector->domain);
    bool found = holds(vector, address) &&
                 name_to_address(&vector->domain->parameters, &vector->names[address], name, size);
    domain_unlock(vector->domain);
    return found ? 0 : -FI_EINVAL;
}

static const char *describe(struct fid_av *handle, const void *address, char *buffer, size_t *size)
{
    const struct domain *domain = OBJECT_OF(vector, handle)->domain;
    struct name name;
    bool is_valid = name_from_address(&domain->parameters, address, &name);

    *size = (size_t)snprintf(buffer, *size, "%s", is_valid ? name.text : "(malformed)") + 1;
    return buffer;
}

static int close_vector(struct fid *handle)
{
    struct vector *vector = OBJECT_OF(vector, handle);

    domain_lock(vector->domain);
    bool is_used = vector->users > 0;
    vector->domain->users -= !is_used;
    domain_unlock(vector->domain);
    if (is_used)
        return -FI_EBUSY;
    free(vector->names);
    free(vector);
    return 0;
}

static struct fi_ops object_calls = {CLOSED_BY(close_vector), .bind = UNSUPPORTED,
                                     .control = UNSUPPORTED};

static struct fi_ops_av vector_calls = {
    .size = sizeof(vector_calls),
    .insert = insert,
    .insertsvc = insert_service,
    .insertsym = UNSUPPORTED,
    .remove = remove_addresses,
    .lookup = look_up,
    .straddr = describe,
    .av_set = UNSUPPORTED,
};

int vector_open(struct fid_domain *handle, struct fi_av_attr *attributes, struct fid_av **result,
                void *context)
{
    if (attributes->name || attributes->rx_ctx_bits || (attributes->flags & ~FI_SYMMETRIC))
        return -FI_ENOSYS;
    if ((unsigned)attributes->type > FI_AV_TABLE)
        return -FI_EINVAL;
    struct vector *vector = malloc(sizeof(*vector));
    if (!vector)
        return -FI_ENOMEM;
    *vector = (struct vector){
        .handle = {{FI_CLASS_AV, context, &object_calls}, &vector_calls},
        .domain = OBJECT_OF(domain, handle),
    };
    if (attributes->type == FI_AV_UNSPEC)
        attributes->type = FI_AV_TABLE;
    domain_lock(vector->domain);
    vector->domain->users++;
    domain_unlock(vector->domain);
    *result = &vector->handle;
    return 0;
}
