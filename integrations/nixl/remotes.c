/*
 * The agents that this one can reach. Each is a peer that this side dialled, so two agents that
 * have added each other have one association each way, and either can remove the other by itself.
 *
 * A contact is CONTACT_PREFIX, the instance in 16 hexadecimal digits, a space and the address list.
 */
#include "private.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define CONTACT_PREFIX "quiesce-nixl/1 "
#define INSTANCE_START (sizeof(CONTACT_PREFIX) - 1)
#define INSTANCE_DIGITS 16
#define ADDRESS_START (INSTANCE_START + INSTANCE_DIGITS + 1)

_Static_assert(ADDRESS_START + QS_ADDRESS_BYTES == CONTACT_BYTES, "a contact fits any address");

static bool read_contact(struct bytes contact, struct remote *remote)
{
    char text[CONTACT_BYTES] = "";

    if (contact.size <= ADDRESS_START || contact.size >= sizeof(text))
        return false;
    memcpy(text, contact.start, contact.size);
    if (strlen(text) != contact.size || strncmp(text, CONTACT_PREFIX, INSTANCE_START) ||
        strspn(text + INSTANCE_START, "0123456789abcdef") != INSTANCE_DIGITS ||
        text[ADDRESS_START - 1] != ' ')
        return false;
    remote->instance = strtoull(text + INSTANCE_START, NULL, 16);
    memcpy(remote->address, text + ADDRESS_START, sizeof(remote->address));
    return true;
}

static qs_status remote_new(struct bytes agent, struct bytes contact, struct remote **made)
{
    struct remote *remote = calloc(1, sizeof(*remote) + agent.size + 1);

    if (!remote)
        return report_no_memory();
    remote->references = 1;
    remote->name_size = agent.size;
    memcpy(remote->name, agent.start, agent.size);
    if (!read_contact(contact, remote)) {
        report_line("the metadata of agent '%s' is damaged, or from another version of the "
                    "backend; get it from that agent again",
                    remote->name);
        free(remote);
        return QS_INVALID;
    }
    *made = remote;
    return QS_OK;
}

void remote_release(struct remote *remote)
{
    if (--remote->references == 0)
        free(remote);
}

static struct remote *find(const struct backend *backend, struct bytes agent)
{
    struct remote *remote = LIST_FIRST(&backend->remotes);

    while (remote &&
           (remote->name_size != agent.size || memcmp(remote->name, agent.start, agent.size)))
        remote = LIST_NEXT(remote, link);
    return remote;
}

static qs_status find_present(const struct backend *backend, struct bytes agent,
                              struct remote **remote)
{
    *remote = find(backend, agent);
    if (!*remote)
        return REPORT(QS_NOT_FOUND, "agent '%.*s' is unknown; load its metadata first",
                      (int)agent.size, agent.start);
    if ((*remote)->departure != QS_OK)
        return REPORT((*remote)->departure,
                      "agent '%s' has gone (%s); remove it, and load its new metadata",
                      (*remote)->name, qs_status_name((*remote)->departure));
    return QS_OK;
}

static void connect_ended(qs_worker *worker, const qs_event *event)
{
    struct remote *remote = event->user;

    (void)worker;
    if (event->status != QS_OK)
        remote->peer = (qs_peer){0};
    if (event->status != QS_OK && event->status != QS_CLOSED)
        report_line("cannot connect to agent '%s' at %s: %s", remote->name, remote->address,
                    event->detail);
    remote_release(remote);
}

/*
 * The connect has no deadline, since that would fail transfers before their own. It fails fast,
 * since an agent listens before it has any metadata: if its address refuses, it has gone.
 */
static qs_status dial(struct backend *backend, struct remote *remote)
{
    qs_op_options options = QS_OP_OPTIONS(.flags = QS_FAIL_FAST, .timeout_ns = QS_FOREVER,
                                          .callback = connect_ended, .user = remote);
    qs_status status = qs_connect(backend->worker, remote->address, &options, &remote->peer, NULL);

    if (status != QS_OK)
        return REPORT(status, "cannot connect to agent '%s': %s", remote->name, qs_last_error());
    remote->references++;
    return QS_OK;
}

qs_status remote_reach(struct backend *backend, struct bytes agent, struct remote **remote)
{
    qs_status status = find_present(backend, agent, remote);

    return status == QS_OK && (*remote)->peer.id == 0 ? dial(backend, *remote) : status;
}

static void close_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    if (event->unconfirmed > 0)
        report_line("%" PRIu32 " notifications to an agent that was removed may be lost: %s",
                    event->unconfirmed, qs_status_name(event->status));
}

/* The close is graceful, so notifications still get through, and nothing waits for it. */
static void drop(struct backend *backend, struct remote *remote)
{
    LIST_REMOVE(remote, link);
    transfers_stop_with_remote(backend, remote);
    if (remote->peer.id)
        qs_close(backend->worker, remote->peer, &QS_OP_OPTIONS(.callback = close_ended), NULL);
    remote_release(remote);
}

/* When NIXL rejects the rest of an agent's metadata, it forgets the agent and does not say so. */
qs_status remote_add(struct backend *backend, struct bytes agent, struct bytes contact)
{
    struct remote *remote;
    qs_status status = remote_new(agent, contact, &remote);

    if (status != QS_OK)
        return status;
    backend_enter(backend);
    struct remote *earlier = find(backend, agent);
    status = dial(backend, remote);
    if (status == QS_OK)
        LIST_INSERT_HEAD(&backend->remotes, remote, link);
    else
        free(remote);
    if (status == QS_OK && earlier)
        drop(backend, earlier);
    backend_leave(backend);
    return status;
}

qs_status remote_check(struct backend *backend, struct bytes agent)
{
    struct remote *remote;

    backend_enter(backend);
    qs_status status = find_present(backend, agent, &remote);
    backend_leave(backend);
    return status;
}

qs_status remote_remove(struct backend *backend, struct bytes agent)
{
    backend_enter(backend);
    struct remote *remote = find(backend, agent);
    qs_status status = remote ? QS_OK : QS_NOT_FOUND;
    if (remote)
        drop(backend, remote);
    backend_leave(backend);
    return status;
}

/* An agent that was only out of reach may come back, and the next operation dials it again. */
void remotes_note_down(struct backend *backend, const qs_event *down)
{
    struct remote *remote = LIST_FIRST(&backend->remotes);

    while (remote && remote->peer.id != down->peer.id)
        remote = LIST_NEXT(remote, link);
    if (!remote)
        return;
    if (down->status == QS_PEER_CLOSED || down->status == QS_PEER_RESTARTED)
        remote->departure = down->status;
    if (down->unconfirmed > 0)
        report_line("%" PRIu32 " notifications to agent '%s' may be lost: %s", down->unconfirmed,
                    remote->name, down->detail);
}

qs_status remotes_open(struct backend *backend, const char *address)
{
    struct remote *self;

    if (getentropy(&backend->instance, sizeof(backend->instance)) != 0)
        return REPORT(QS_NO_RESOURCES, "the kernel gives no random numbers; allow getrandom()");
    snprintf(backend->contact, sizeof(backend->contact), CONTACT_PREFIX "%016" PRIx64 " %s",
             backend->instance, address);
    qs_status status =
        remote_new((struct bytes){backend->name, backend->name_size},
                   (struct bytes){backend->contact, strlen(backend->contact)}, &self);
    if (status == QS_OK)
        LIST_INSERT_HEAD(&backend->remotes, self, link);
    return status;
}

void remotes_free(struct backend *backend)
{
    for (struct remote *remote = LIST_FIRST(&backend->remotes), *next; remote; remote = next) {
        next = LIST_NEXT(remote, link);
        remote_release(remote);
    }
}
