/*
 * Keeping a channel's members in step with what its addresses stand for. A lookup that fails
 * changes nothing, so servers stay in use while the name service is down.
 */
#include "services/rpc/channel/channel.h"

#include <stdlib.h>

#define SEPARATORS ", \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FIRST_ROOM_BYTES 128
#define REFRESH_NS (5 * QS_SECOND)
/* A server that has gone may be back at another address. */
#define DOUBTED_REFRESH_NS (500 * QS_MS)
#define LOOKUP_TIMEOUT_NS (30 * QS_SECOND)

/* Cuts a list at its separators. Gives the count, of which `items` gets the first QS_MAX_SERVERS.
 */
static size_t split(char *list, char *items[QS_MAX_SERVERS])
{
    char *rest = NULL;
    size_t count = 0;

    for (char *item = strtok_r(list, SEPARATORS, &rest); item;
         item = strtok_r(NULL, SEPARATORS, &rest), count++) {
        if (count < QS_MAX_SERVERS)
            items[count] = item;
    }
    return count;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void update_members(struct name *name)
{
    const struct members *members = &name->channel->members;
    bool is_known[QS_MAX_SERVERS] = {0};
    char *found[QS_MAX_SERVERS];
    size_t count = split(name->found, found);

    qsort(found, count, sizeof(*found), compare);
    for (uint32_t i = 0; i < members->count; i++) {
        struct member *member = members->all[i];
        const char *address = member->address;

        if (member->name != name || member->is_retired)
            continue;
        char **same = bsearch(&address, found, count, sizeof(*found), compare);
        if (same)
            is_known[same - found] = true;
        else
            member_retire(member);
    }
    bool is_repeated = false;
    for (size_t i = 0; i < count; i++) {
        bool is_last_copy = i + 1 == count || strcmp(found[i], found[i + 1]) != 0;

        is_repeated |= is_known[i];
        if (is_last_copy && !is_repeated)
            members_add(name->channel, name, found[i]);
        is_repeated &= !is_last_copy;
    }
}

static bool has_member(const struct name *name)
{
    const struct members *members = &name->channel->members;

    for (uint32_t i = 0; i < members->count; i++) {
        if (members->all[i]->name == name)
            return true;
    }
    return false;
}

static qs_status look_up(struct name *name, size_t room);

static void looked_up(qs_worker *worker, const qs_event *event)
{
    struct name *name = event->user;

    (void)worker;
    name->is_being_looked_up = false;
    if (name->channel->is_closed ||
        (event->status == QS_TRUNCATED && look_up(name, 2 * event->size) == QS_OK))
        return;
    bool is_plain = event->status == QS_OK && strcmp(name->found, name->text) == 0;
    if (event->status == QS_OK)
        update_members(name);
    else if (!has_member(name)) /* The name itself stands in, and its failures tell the cause. */
        members_add(name->channel, name, name->text);
    name->looked_up_ns = is_plain && has_member(name) ? QS_FOREVER : qs_now_ns();
    if (!name->has_result) {
        name->has_result = true;
        members_step_round(name->channel);
    }
}

static qs_status look_up(struct name *name, size_t room)
{
    qs_op_options part = channel_part(name->channel, looked_up, name);

    if (room > name->found_room) {
        char *found = realloc(name->found, room);

        if (!found)
            return fail_with(QS_NO_RESOURCES);
        name->found = found;
        name->found_room = room;
    }
    part.timeout_ns = LOOKUP_TIMEOUT_NS;
    qs_status status =
        qs_look_up(name->channel->worker, name->text, name->found, name->found_room, &part, NULL);
    name->is_being_looked_up = status == QS_OK;
    name->is_doubted = false;
    return status;
}

qs_status names_open(qs_channel *channel, const char *addresses)
{
    struct names *names = &channel->names;
    char *items[QS_MAX_SERVERS];

    if (strncmp(addresses, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        addresses += strlen(BYTE_ORDER_MARK);
    size_t size = strlen(addresses) + 1;
    names->text = malloc(size);
    if (!names->text)
        return fail_with(QS_NO_RESOURCES);
    size_t count = split(memcpy(names->text, addresses, size), items);
    if (count == 0)
        return FAIL(QS_BAD_ADDRESS, "the channel has no address; give one such as HOST:PORT");
    if (count * channel->options.connections > QS_MAX_SERVERS)
        return FAIL(QS_TOO_BIG,
                    "%zu addresses with %u connections each are over the limit of %d; give fewer",
                    count, channel->options.connections, QS_MAX_SERVERS);
    names->all = calloc(count, sizeof(*names->all));
    qs_status status = names->all ? QS_OK : fail_with(QS_NO_RESOURCES);
    for (; status == QS_OK && names->count < count; names->count++) {
        names->all[names->count] = (struct name){.channel = channel, .text = items[names->count]};
        status = look_up(&names->all[names->count], FIRST_ROOM_BYTES);
    }
    channel->members.round_left = names->count;
    return status;
}

void names_check(qs_channel *channel, uint64_t now_ns)
{
    for (uint32_t i = 0; i < channel->names.count; i++) {
        struct name *name = &channel->names.all[i];
        uint64_t pause_ns = name->is_doubted ? DOUBTED_REFRESH_NS : REFRESH_NS;

        if (!name->is_being_looked_up && now_ns >= add_saturating(name->looked_up_ns, pause_ns))
            look_up(name, 0);
    }
}

void names_free(struct names *names)
{
    for (uint32_t i = 0; i < names->count; i++)
        free(names->all[i].found);
    free(names->all);
    free(names->text);
}
