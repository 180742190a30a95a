/* A circular list whose nodes know whether they are linked. A zeroed node is not. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include "base/basics.h"

struct link {
    struct link *next;
    struct link *previous;
};

struct list {
    struct link ends;
};

static inline void list_init(struct list *list)
{
    list->ends.next = &list->ends;
    list->ends.previous = &list->ends;
}

static inline bool list_empty(const struct list *list)
{
    return list->ends.next == &list->ends;
}

static inline bool is_linked(const struct link *link)
{
    return link->next != NULL;
}

static inline void link_before(struct link *place, struct link *link)
{
    assert(!is_linked(link));
    struct link *previous = place->previous;

    link->next = place;
    previous->next = link;
    link->previous = previous;
    place->previous = link;
}

static inline void list_append(struct list *list, struct link *link)
{
    link_before(&list->ends, link);
}

static inline void list_prepend(struct list *list, struct link *link)
{
    link_before(list->ends.next, link);
}

#define LISTS_INIT(...) lists_init((struct list *[]){__VA_ARGS__, NULL})

static inline void lists_init(struct list *const *lists)
{
    for (; *lists; lists++)
        list_init(*lists);
}

static inline void list_remove(struct link *link)
{
    assert(is_linked(link) && link->next->previous == link && link->previous->next == link);
    struct link *next = link->next;
    struct link *previous = link->previous;

    previous->next = next;
    next->previous = previous;
    link->next = NULL;
}

static inline void list_remove_if_linked(struct link *link)
{
    if (is_linked(link))
        list_remove(link);
}

/* Looks from the end, and does not touch the node, which may have been freed. */
static inline bool list_holds(const struct list *list, const struct link *link)
{
    const struct link *at = list->ends.previous;

    while (at != &list->ends && at != link)
        at = at->previous;
    return at == link;
}

static inline void list_move_to_end(struct list *list, struct link *link)
{
    list_remove_if_linked(link);
    list_append(list, link);
}

/* Moves every node of `from` to `to`, which need not be initialised. */
static inline void list_take_all(struct list *to, struct list *from)
{
    list_init(to);
    if (list_empty(from))
        return;
    to->ends = from->ends;
    to->ends.next->previous = &to->ends;
    to->ends.previous->next = &to->ends;
    list_init(from);
}

/* Moves all of `from`, in its order, to the front of the list. */
static inline void list_prepend_all(struct list *list, struct list *from)
{
    while (!list_empty(from)) {
        struct link *last = from->ends.previous;
        list_remove(last);
        list_prepend(list, last);
    }
}

static inline void *list_item(const struct list *list, struct link *link, size_t offset)
{
    if (link == &list->ends)
        return NULL;
    char *item = (char *)link - offset;
    /* Without this, every caller tests for the end twice. */
    if (!item)
        __builtin_unreachable();
    return item;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types and declared names cannot take parentheses. */
#define LIST_FIRST(list, type, member)                                                             \
    ((type *)list_item(list, (list)->ends.next, offsetof(type, member)))
#define LIST_NEXT(list, item, type, member)                                                        \
    ((type *)list_item(list, (item)->member.next, offsetof(type, member)))

/* The body may remove the current item, and no other. */
#define LIST_FOR_EACH(item, list, type, member)                                                    \
    for (type *item = LIST_FIRST(list, type, member), *item##_next = NULL;                         \
         item && (item##_next = LIST_NEXT(list, item, type, member), true); item = item##_next)

/* The body must remove the current item or leave the loop, and may change the list in any way. */
#define LIST_DRAIN(item, list, type, member)                                                       \
    for (type *item = LIST_FIRST(list, type, member); item; item = LIST_FIRST(list, type, member))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
