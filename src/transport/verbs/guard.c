/*
 * Guards, for exposures of public memory, whose remote key stands. A guard is a word that peers may
 * read. It holds a number that no other exposure of the device gets, and its low byte says why the
 * exposure ended. So ending one takes a store, and no help from the NIC or the holder.
 */
#include "os/memory.h"
#include "transport/verbs/verbs.h"

#include <stdlib.h>

#define REASON_BITS 8
#define GUARDS_IN_PAGE (OS_PAGE_BYTES / sizeof(uint64_t))

struct guard_slot {
    struct link link;
    _Atomic uint64_t *word;
    uint32_t key;
};

struct guard_page {
    struct link link;
    _Atomic uint64_t *words;
    struct ibv_mr *key;
    struct guard_slot slots[GUARDS_IN_PAGE];
};

static void destroy_page(struct guard_page *page)
{
    if (page->key)
        ibv_dereg_mr(page->key);
    os_unmap(page->words, OS_PAGE_BYTES);
    free(page);
}

static void add_page(struct verbs_device *device)
{
    struct guard_page *page = calloc(1, sizeof(*page));

    if (!page)
        return;
    page->words = os_map_private(OS_PAGE_BYTES);
    /* Pinned for writing, or the NIC would be left with the shared page of zeros. */
    if (page->words)
        page->key = ibv_reg_mr(device->domain, page->words, OS_PAGE_BYTES,
                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    if (!page->key) {
        destroy_page(page);
        return;
    }
    list_append(&device->guards.pages, &page->link);
    for (size_t i = 0; i < GUARDS_IN_PAGE; i++) {
        page->slots[i] = (struct guard_slot){.word = &page->words[i], .key = page->key->rkey};
        list_append(&device->guards.free, &page->slots[i].link);
    }
}

struct guard_slot *verbs_guard_take(struct verbs_device *device, struct guard *guard)
{
    if (list_empty(&device->guards.free))
        add_page(device);
    struct guard_slot *slot = LIST_FIRST(&device->guards.free, struct guard_slot, link);
    if (!slot)
        return NULL;
    list_remove(&slot->link);
    *guard =
        (struct guard){(uintptr_t)slot->word, slot->key, ++device->guards.serial << REASON_BITS};
    atomic_store(slot->word, htole64(guard->value));
    return slot;
}

void verbs_guard_end(struct verbs_device *device, struct guard_slot *slot, qs_status reason)
{
    /* A full barrier, so that the NIC sees this before anything that the caller stores next. */
    atomic_fetch_or(slot->word, htole64((uint64_t)-reason));
    list_append(&device->guards.free, &slot->link);
}

qs_status verbs_guard_status(uint64_t found, uint64_t value)
{
    uint64_t reason = found ^ value;

    if (reason == 0)
        return QS_OK;
    return reason == -QS_REVOKED || reason == -QS_EXPIRED || reason == -QS_WITHDRAWN
               ? (qs_status)(-(int)reason)
               : QS_AGAIN;
}

void verbs_guards_destroy(struct verbs_device *device)
{
    LIST_FOR_EACH (page, &device->guards.pages, struct guard_page, link)
        destroy_page(page);
}
