/*
 * The wrapped allocator. Blocks are recorded beside the heap and not in headers, so that a
 * sanitizer guards both their ends, and so that what libc allocated by itself can still be freed.
 */
#include "world/kernel.h"

#include <errno.h>

#define BUCKET_BITS 14
/* What is read before it is written, or after it is freed, is the same in every run. */
#define FRESH_BYTE 0xCB
#define FREED_BYTE 0xDB

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *address, size_t size);
void __real_free(void *address);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *address, size_t size);
void __wrap_free(void *address);

struct block {
    struct link link;
    struct block *next_in_bucket;
    struct sim_process *owner;
    void *address;
    size_t size;
};

static struct block *buckets[1 << BUCKET_BITS];

void *sim_alloc(size_t size)
{
    void *block = __real_calloc(1, max_u64(size, 1));

    if (!block)
        sim_fail("the simulator cannot get %zu bytes of memory", size);
    return block;
}

void sim_free(void *block)
{
    __real_free(block);
}

/* Where the block at this address is linked, or else the end of its bucket. */
static struct block **place_of(const void *address)
{
    struct block **place =
        &buckets[(uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15) >> (64 - BUCKET_BITS)];

    while (*place && (*place)->address != address)
        place = &(*place)->next_in_bucket;
    return place;
}

static void *allocate(struct sim_process *owner, size_t size, int fill)
{
    void *address = sim_call_fails("fault: an allocation fails") ? NULL : __real_malloc(size);

    if (!address) {
        errno = ENOMEM;
        return NULL;
    }
    struct block *block = sim_alloc(sizeof(*block));
    *block = (struct block){.owner = owner, .address = address, .size = size};
    *place_of(address) = block;
    list_append(&owner->blocks, &block->link);
    owner->heap_bytes += size;
    return memset(address, fill, size);
}

void *__wrap_malloc(size_t size)
{
    return sim_current() ? allocate(sim_current(), size, FRESH_BYTE) : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    size_t total = 0;

    if (!sim_current() || __builtin_mul_overflow(count, size, &total))
        return __real_calloc(count, size);
    return allocate(sim_current(), total, 0);
}

/* A process's block always moves, which shows up pointers into the old one. */
void *__wrap_realloc(void *address, size_t size)
{
    if (!address)
        return __wrap_malloc(size);
    const struct block *block = *place_of(address);
    if (!block)
        return __real_realloc(address, size);
    void *moved = allocate(block->owner, size, FRESH_BYTE);
    if (moved) {
        memcpy(moved, address, min_u64(size, block->size));
        __wrap_free(address);
    }
    return moved;
}

void __wrap_free(void *address)
{
    struct block **place = place_of(address);
    struct block *block = *place;

    if (block) {
        *place = block->next_in_bucket;
        list_remove(&block->link);
        block->owner->heap_bytes -= block->size;
#ifndef __SANITIZE_ADDRESS__ /* It does better, and the library poisons blocks that it keeps. */
        memset(address, FREED_BYTE, block->size);
#endif
        sim_free(block);
    }
    __real_free(address);
}

void sim_heap_release(struct sim_process *process)
{
    LIST_FOR_EACH (block, &process->blocks, struct block, link)
        __wrap_free(block->address);
}

/*
 * A killed process gives back only what it had from this heap, and not what OpenSSL had for it.
 * Tests of real processes look for leaks there.
 */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);

const char *__lsan_default_suppressions(void)
{
    return "leak:libcrypto.so";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
