/*
 * Between addresses and peers. Every name in the vector is a kept peer, which connects on first
 * use. One that leaves the vector stays until its association ends, because the other side may go
 * on.
 */
#include "objects.h"

#define SELF_TIMEOUT_NS (30 * QS_SECOND)

static bool make_room(struct endpoint *endpoint)
{
    size_t before = endpoint->contact_capacity;
    size_t capacity = endpoint->vector->capacity;

    if (capacity == before)
        return true;
    struct contact **contacts = realloc(endpoint->contacts, capacity * sizeof(struct contact *));
    if (!contacts)
        return false;
    memset(contacts + before, 0, (capacity - before) * sizeof(struct contact *));
    endpoint->contacts = contacts;
    endpoint->contact_capacity = capacity;
    return true;
}

static qs_peer_info query(const struct endpoint *endpoint, qs_peer peer)
{
    qs_peer_info info = {.struct_size = sizeof(info)};

    qs_peer_query(endpoint->worker, peer, &info);
    return info;
}

static struct contact *contact_new(struct endpoint *endpoint, qs_peer peer, const char *name)
{
    struct contact *contact = malloc(sizeof(*contact));

    if (!contact)
        return NULL;
    *contact = (struct contact){.endpoint = endpoint, .peer = peer, .address = FI_ADDR_NOTAVAIL};
    order_init(&contact->order, &endpoint->order_rules);
    if (strcmp(name, endpoint->name.text) == 0)
        endpoint->self = contact;
    else
        contact->sender = peer;
    qs_peer_keep(endpoint->worker, peer, contact);
    LIST_INSERT_HEAD(&endpoint->all_contacts, contact, link);
    return contact;
}

static OUT_OF_LINE int contact_add(struct endpoint *endpoint, fi_addr_t address)
{
    const struct vector *vector = endpoint->vector;
    qs_peer peer;

    if (address >= vector->count || !vector->names[address].text[0])
        return -FI_EINVAL;
    if (!make_room(endpoint))
        return -FI_ENOMEM;
    const char *name = vector->names[address].text;
    qs_status status = qs_peer_add(endpoint->worker, name, &peer);
    if (status != QS_OK) {
        endpoint->lacks_contacts |= status == QS_AGAIN;
        return report_refusal(status);
    }
    struct contact *contact = query(endpoint, peer).user;
    if (!contact)
        contact = contact_new(endpoint, peer, name);
    if (!contact)
        return -FI_ENOMEM;
    if (contact->places++ == 0)
        contact->address = address;
    endpoint->contacts[address] = contact;
    return 0;
}

int contact_find(struct endpoint *endpoint, fi_addr_t address, struct contact **contact)
{
    if (address >= endpoint->contact_capacity || !endpoint->contacts[address]) {
        int error = contact_add(endpoint, address);

        if (error)
            return error;
    }
    *contact = endpoint->contacts[address];
    return 0;
}

OUT_OF_LINE void contacts_add_all(struct endpoint *endpoint)
{
    struct contact *contact = NULL;

    endpoint->lacks_contacts = false;
    for (fi_addr_t address = 0; address < endpoint->vector->count; address++)
        contact_find(endpoint, address, &contact);
}

/* An endpoint's messages to itself arrive from a second peer. This sends one to learn which. */
static OUT_OF_LINE qs_status meet_self(struct endpoint *endpoint)
{
    const qs_op_options options = QS_OP_OPTIONS(.space = SPACE_SELF, .timeout_ns = SELF_TIMEOUT_NS);
    qs_worker *worker = endpoint->worker;
    qs_event event;
    qs_op op;
    qs_status status = qs_send(worker, endpoint->self->peer, 0, NULL, 0, &options, &op);

    progress_rearm(endpoint->domain);
    if (status == QS_OK)
        status = qs_await(worker, op, NULL);
    if (status == QS_OK)
        status = qs_recv(worker, QS_ANY_PEER, 0, NULL, 0, &options, &op);
    if (status == QS_OK)
        status = qs_await(worker, op, &event);
    if (status == QS_OK)
        status = qs_peer_keep(worker, event.peer, NULL);
    if (status == QS_OK)
        endpoint->self->sender = event.peer;
    return status;
}

int contact_find_sender(struct endpoint *endpoint, fi_addr_t address, qs_peer *sender)
{
    struct contact *contact = NULL;

    *sender = QS_ANY_PEER;
    if (address == FI_ADDR_UNSPEC || !(endpoint->capabilities & FI_DIRECTED_RECV))
        return 0;
    int error = contact_find(endpoint, address, &contact);
    if (error)
        return error;
    qs_status status = contact->sender.id ? QS_OK : meet_self(endpoint);
    *sender = contact->sender;
    return status == QS_OK ? 0 : report_refusal(status);
}

static struct contact **recent_place(struct endpoint *endpoint, qs_peer sender)
{
    return &endpoint->recent_senders[sender.id % RECENT_SENDERS];
}

OUT_OF_LINE fi_addr_t contact_identify(struct endpoint *endpoint, qs_peer sender, struct name *name)
{
    struct contact **recent = recent_place(endpoint, sender);

    if (*recent && (*recent)->sender.id == sender.id && (*recent)->places > 0)
        return (*recent)->address;
    qs_peer_info info = query(endpoint, sender);
    struct contact *contact =
        strcmp(info.name, endpoint->name.text) == 0 ? endpoint->self : info.user;
    if (!name_from_text(info.name, name))
        *name = (struct name){0};
    if (!contact)
        return FI_ADDR_NOTAVAIL;
    if (contact->sender.id == sender.id)
        *recent = contact;
    return contact->address;
}

static void set_leftovers(struct contact *contact, bool has_leftovers)
{
    contact->endpoint->contacts_with_leftovers += (size_t)has_leftovers - contact->has_leftovers;
    contact->has_leftovers = has_leftovers;
    if (contact->is_under_review)
        LIST_REMOVE(contact, review_link);
    contact->is_under_review = false;
}

static void contact_free(struct contact *contact)
{
    set_leftovers(contact, false);
    for (size_t i = 0; i < RECENT_SENDERS; i++) {
        if (contact->endpoint->recent_senders[i] == contact)
            contact->endpoint->recent_senders[i] = NULL;
    }
    keys_forget_all(&contact->keys);
    LIST_REMOVE(contact, link);
    free(contact);
}

static void peer_closed(qs_worker *worker, const qs_event *event)
{
    struct contact *contact = event->user;

    if (event->unconfirmed > 0)
        WARN("a peer had not confirmed %u messages when it was closed\n", event->unconfirmed);
    contact->is_closing = false;
    if (!contact->endpoint->is_closing)
        contact_free(contact);
}

static void close_peer(struct contact *contact)
{
    struct endpoint *endpoint = contact->endpoint;
    const qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .callback = peer_closed, .user = contact);

    if (!contact->is_closing)
        contact->is_closing = qs_close(endpoint->worker, contact->peer, &options, NULL) == QS_OK;
}

static void close_if_unused(struct contact *contact)
{
    struct endpoint *endpoint = contact->endpoint;

    set_leftovers(contact, false);
    if (contact->places > 0 || !order_is_idle(&contact->order) || contact == endpoint->self ||
        contact->is_closing || endpoint->is_closing)
        return;
    qs_peer_info info = query(endpoint, contact->peer);
    set_leftovers(contact, info.state != QS_PEER_STATE_UP && info.unexpected_count > 0);
    if (info.state == QS_PEER_STATE_UP || contact->has_leftovers)
        return;
    qs_peer_keep(endpoint->worker, contact->peer, NULL);
    close_peer(contact);
    if (!contact->is_closing)
        qs_peer_keep(endpoint->worker, contact->peer, contact);
}

OUT_OF_LINE void contact_note_received(struct endpoint *endpoint, qs_peer sender)
{
    struct contact *contact = query(endpoint, sender).user;

    if (contact && contact->has_leftovers && !contact->is_under_review) {
        contact->is_under_review = true;
        LIST_INSERT_HEAD(&endpoint->under_review, contact, review_link);
    }
}

OUT_OF_LINE void contacts_review(struct endpoint *endpoint)
{
    while (!LIST_EMPTY(&endpoint->under_review))
        close_if_unused(LIST_FIRST(&endpoint->under_review));
}

void contact_remove(struct endpoint *endpoint, fi_addr_t address)
{
    struct contact *contact =
        address < endpoint->contact_capacity ? endpoint->contacts[address] : NULL;

    if (!contact)
        return;
    endpoint->contacts[address] = NULL;
    if (--contact->places == 0) {
        contact->address = FI_ADDR_NOTAVAIL;
        close_if_unused(contact);
    } else if (contact->address == address) {
        for (contact->address = 0; endpoint->contacts[contact->address] != contact;)
            contact->address++;
    }
}

/* The library frees a stranger with its last message, whose entry has yet to give its name. */
static struct contact *keep_stranger(struct endpoint *endpoint, qs_peer peer)
{
    const qs_peer_info info = query(endpoint, peer);

    if (!(endpoint->capabilities & FI_SOURCE_ERR) || info.unexpected_count == 0 ||
        strcmp(info.name, endpoint->name.text) == 0)
        return NULL;
    return contact_new(endpoint, peer, info.name);
}

/* The event's own `user` may be a contact that has been freed since, so the peer is looked for. */
void contact_went_down(struct endpoint *endpoint, qs_peer peer)
{
    struct contact *contact = LIST_FIRST(&endpoint->all_contacts);

    while (contact && contact->peer.id != peer.id)
        contact = LIST_NEXT(contact, link);
    if (!contact)
        contact = keep_stranger(endpoint, peer);
    if (contact) {
        keys_forget_all(&contact->keys);
        close_if_unused(contact);
    }
}

void contacts_close(struct endpoint *endpoint)
{
    for (struct contact *one = LIST_FIRST(&endpoint->all_contacts); one; one = LIST_NEXT(one, link))
        close_peer(one);
}

bool contacts_are_busy(const struct endpoint *endpoint, bool counts_refusing)
{
    for (struct contact *one = LIST_FIRST(&endpoint->all_contacts); one;
         one = LIST_NEXT(one, link)) {
        if ((!order_is_idle(&one->order) || one->is_closing) &&
            (counts_refusing || !query(endpoint, one->peer).refusing))
            return true;
    }
    return false;
}

void contacts_free(struct endpoint *endpoint)
{
    for (struct contact *one = LIST_FIRST(&endpoint->all_contacts), *next = NULL; one; one = next) {
        next = LIST_NEXT(one, link);
        contact_free(one);
    }
    free(endpoint->contacts);
}
