/*
 * Turning the directory's roster into a view. When the directory has lost its roster, the nodes
 * need a moment to enter themselves again, or cannot. So the client keeps those that it knew.
 */
#include "services/cache/client/client.h"

#include <stdlib.h>

#define KEPT_NS (10 * QS_SECOND)

void view_drop(struct view *view)
{
    if (!view || --view->uses > 0)
        return;
    for (size_t i = 0; i < view->count; i++)
        node_drop(view->nodes[i]);
    free(view);
}

static bool keeps_nodes(const struct view *view)
{
    return view->version.epoch == 0 || qs_now_ns() < view->kept_until_ns;
}

struct roster_version view_known(const struct view *view)
{
    if (!view || (view->kept_count > 0 && !keeps_nodes(view)))
        return (struct roster_version){0};
    return view->version;
}

static bool add(qs_cache *cache, struct view *view, const struct member *member)
{
    struct node *node = node_use(cache, member);

    if (!node)
        return false;
    view->nodes[view->count] = node;
    view->members[view->count] = *member;
    view->members[view->count++].address = node->address;
    return true;
}

static void mark(const struct view *view, bool is_in_view)
{
    for (size_t i = 0; view && i < view->count; i++)
        view->nodes[i]->is_in_view = is_in_view;
}

/* Adds those of the old view's first so many nodes that the roster lacks. */
static void add_kept(qs_cache *cache, struct view *view, const struct roster *roster, size_t count)
{
    const struct view *old = cache->view;

    for (size_t i = 0; i < roster->count; i++) {
        struct node *node =
            MAP_FIND(&cache->nodes_by_id, roster->members[i].id, 0, struct node, by_id);
        if (node)
            node->is_in_view = false;
    }
    for (size_t i = 0; i < count && view->count + roster->count < DIRECTORY_MAX_NODES; i++) {
        if (old->nodes[i]->is_in_view)
            add(cache, view, &old->members[i]);
    }
    view->kept_count = view->count;
    mark(old, true);
}

qs_status view_adopt(qs_cache *cache, const struct roster *roster)
{
    struct view *old = cache->view;
    size_t room = roster->count + (old ? old->count : 0);
    struct view *view =
        malloc(sizeof(*view) + room * (sizeof(struct member) + sizeof(struct node *)));

    if (!view)
        return QS_NO_RESOURCES;
    *view = (struct view){1, roster->version, .nodes = (struct node **)(view->members + room)};
    if (old) {
        bool was_lost = old->version.epoch != roster->version.epoch;

        view->kept_until_ns = was_lost ? qs_now_ns() + KEPT_NS : old->kept_until_ns;
        if (keeps_nodes(view))
            add_kept(cache, view, roster, was_lost ? old->count : old->kept_count);
    }
    for (size_t i = 0; i < roster->count; i++) {
        if (!add(cache, view, &roster->members[i])) {
            view_drop(view);
            return QS_NO_RESOURCES;
        }
    }
    mark(old, false);
    mark(view, true);
    view_drop(old);
    cache->view = view;
    return QS_OK;
}
