/* Reading and writing listings. */
#include "services/cache/redis/redis.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define NODES_KEY "{quiesce:1}:nodes"
#define LISTING_PREFIX "{quiesce:1}:blocks:"
#define LISTING_KEY_BYTES (sizeof(LISTING_PREFIX) + QS_ADDRESS_BYTES + 17)
/* The hash outlasts any listing. */
#define NODES_LIFETIME_MS (2 * 3600 * 1000)
/* Entries of the hash that one lookup reads, live or not. */
#define MAX_ENTRIES (4 * DIRECTORY_MAX_NODES)
/* A transaction has at most this many commands with digests. */
#define TRANSACTION_COMMANDS 64

static bool is_text(const redisReply *reply, size_t room)
{
    return reply->type == REDIS_REPLY_STRING && reply->len > 0 && reply->len < room &&
           strlen(reply->str) == reply->len;
}

static bool is_entry(redisReply *const *pair)
{
    return is_text(pair[0], QS_ADDRESS_BYTES) && is_text(pair[1], LISTING_KEY_BYTES);
}

static struct holders *holders_new(size_t node_count, size_t count)
{
    return calloc(1, sizeof(struct holders) + node_count * (sizeof(struct listed_node) +
                                                            QS_ADDRESS_BYTES + (count + 7) / 8));
}

static qs_status take_members(struct connection *connection, size_t first, size_t count,
                              uint8_t *holds, size_t *held_count)
{
    redisReply *reply = NULL;
    qs_status status = connection_take(connection, REDIS_REPLY_ARRAY, &reply);

    if (status != QS_OK)
        return status;
    for (size_t i = 0; i < min_u64(count, reply->elements); i++) {
        if (reply->element[i]->type == REDIS_REPLY_INTEGER && reply->element[i]->integer == 1) {
            holds[(first + i) / 8] |= (uint8_t)(1 << (first + i) % 8);
            ++*held_count;
        }
    }
    freeReplyObject(reply);
    return QS_OK;
}

/* Leaves in `live` the entries whose listings exist. The others are cleared away. */
static qs_status find_live(struct connection *connection, const redisReply *entries,
                           redisReply ***live, size_t *live_count)
{
    size_t count = min_u64(entries->elements / 2, MAX_ENTRIES);
    size_t dead_count = 0;
    qs_status status = QS_OK;

    for (size_t i = 0; i < count; i++)
        connection_send(connection, "EXISTS %s",
                        is_entry(entries->element + 2 * i) ? entries->element[2 * i + 1]->str : "");
    for (size_t i = 0; i < count && status == QS_OK; i++) {
        redisReply **pair = entries->element + 2 * i;
        redisReply *exists = NULL;

        status = connection_take(connection, REDIS_REPLY_INTEGER, &exists);
        if (status != QS_OK)
            break;
        if (exists->integer == 1 && is_entry(pair)) {
            live[*live_count] = pair;
            /* A node on the loopback of the directory's machine is of no use on another. */
            *live_count +=
                *live_count < DIRECTORY_MAX_NODES &&
                reach_check(pair[0]->str, connection->is_remote, &connection->failure) == QS_OK;
        } else if (pair[0]->type == REDIS_REPLY_STRING) {
            /* A node that has only just come back is entered again by its next heartbeat. */
            connection_send(connection, "HDEL " NODES_KEY " %b", pair[0]->str, pair[0]->len);
            dead_count++;
        }
        freeReplyObject(exists);
    }
    while (status == QS_OK && dead_count-- > 0)
        status = connection_take(connection, REDIS_REPLY_INTEGER, NULL);
    return status;
}

static qs_status ask_listings(struct connection *connection, redisReply ***live,
                              const uint64_t *digests, size_t count, struct holders *holders)
{
    size_t bitmap_size = (count + 7) / 8;
    uint8_t *bitmaps = (uint8_t *)(holders->nodes + holders->count);
    char *addresses = (char *)bitmaps + holders->count * bitmap_size;
    qs_status status = QS_OK;

    for (size_t node = 0; node < holders->count; node++) {
        holders->nodes[node].holds = bitmaps + node * bitmap_size;
        holders->nodes[node].address =
            memcpy(addresses + node * QS_ADDRESS_BYTES, live[node][0]->str, live[node][0]->len);
    }
    for (size_t first = 0; first < count && status == QS_OK; first += COMMAND_DIGESTS) {
        size_t size = min_u64(count - first, COMMAND_DIGESTS);

        for (size_t node = 0; node < holders->count; node++)
            connection_send_digests(connection, "SMISMEMBER", live[node][1]->str, digests + first,
                                    size);
        for (size_t node = 0; node < holders->count && status == QS_OK; node++)
            status = take_members(connection, first, size, bitmaps + node * bitmap_size,
                                  &holders->nodes[node].held_count);
    }
    return status;
}

qs_status schema_find(struct connection *connection, const uint64_t *digests, size_t count,
                      struct holders **holders)
{
    redisReply **live[DIRECTORY_MAX_NODES + 1];
    redisReply *entries = NULL;
    size_t live_count = 0;

    connection_send(connection, "HGETALL " NODES_KEY);
    qs_status status = connection_take(connection, REDIS_REPLY_ARRAY, &entries);
    if (status != QS_OK)
        return status;
    status = find_live(connection, entries, live, &live_count);
    struct holders *found = status == QS_OK ? holders_new(live_count, count) : NULL;
    if (found) {
        found->count = live_count;
        status = ask_listings(connection, live, digests, count, found);
    } else if (status == QS_OK) {
        status = out_of_memory(&connection->failure);
    }
    freeReplyObject(entries);
    if (status == QS_OK)
        *holders = found;
    else
        free(found);
    return status;
}

/* Returns how many commands it queued, and moves *next past their digests. */
static size_t send_changes(struct connection *connection, const struct listing_update *update,
                           const char *key, size_t *next)
{
    size_t commands = 0;

    for (; commands < TRANSACTION_COMMANDS && *next < update->count; commands++) {
        size_t first = *next;
        bool is_present = !update->is_present || update->is_present[first];

        while (*next < update->count && *next - first < COMMAND_DIGESTS &&
               (!update->is_present || update->is_present[*next] == is_present))
            ++*next;
        connection_send_digests(connection, is_present ? "SADD" : "SREM", key,
                                update->digests + first, *next - first);
    }
    return commands;
}

/* The transaction's first results say whether the listing was there, and whose its address is. */
static qs_status commit_step(struct connection *connection, size_t commands, bool needs_mark)
{
    redisReply *results = NULL;
    qs_status status = connection_commit(connection, commands, &results);

    if (status != QS_OK)
        return status;
    if ((needs_mark && results->element[0]->integer != 1) ||
        !claim_is_own(&connection->claim, results->element[1]))
        status =
            FAIL_INTO(&connection->failure, QS_STALE, "the directory had lost this node's listing");
    freeReplyObject(results);
    return status;
}

/*
 * Each transaction renews the listing's lifetime, so no key is ever left without one. Only a node
 * that has just claimed its address replaces the entry there.
 */
static qs_status write_listing(struct connection *connection, const struct listing_update *update,
                               const char *key)
{
    unsigned long long lifetime_ms = update->lifetime_ns / QS_MS;
    unsigned long long version = update->version;
    size_t next = 0;

    for (;;) {
        connection_send(connection, "MULTI");
        connection_send(connection, "SREM %s listing-version-%llu", key, version);
        connection_send(connection, "GET " CLAIM_PREFIX "%s", update->address);
        connection_send(connection, "SADD %s listing-version-%llu", key,
                        (unsigned long long)update->version + 1);
        size_t commands = 5 + send_changes(connection, update, key, &next);
        connection_send(connection, "PEXPIRE %s %llu", key, lifetime_ms);
        connection_send(connection, "PEXPIRE " CLAIM_PREFIX "%s %llu", update->address,
                        lifetime_ms);
        if (next == update->count) {
            connection_send(connection, "%s " NODES_KEY " %s %s",
                            update->version == 0 ? "HSET" : "HSETNX", update->address, key);
            connection_send(connection, "PEXPIRE " NODES_KEY " %d", NODES_LIFETIME_MS);
            commands += 2;
        }
        qs_status status = commit_step(connection, commands, version > 0);
        if (status != QS_OK || next == update->count)
            return status;
        version = update->version + 1;
    }
}

qs_status schema_update(struct connection *connection, const struct listing_update *update)
{
    char key[LISTING_KEY_BYTES];
    qs_status status = QS_OK;

    (void)snprintf(key, sizeof(key), LISTING_PREFIX "%016" PRIx64 ":%s", update->listing,
                   update->address);
    if (update->lifetime_ns == 0) {
        connection_send(connection, "UNLINK %s", key);
        status = connection_take(connection, REDIS_REPLY_INTEGER, NULL);
        return status == QS_OK ? claim_withdraw(connection, update->address) : status;
    }
    if (update->version == 0)
        status = reach_check(update->address, connection->is_remote, &connection->failure);
    if (update->version == 0 && status == QS_OK)
        status = claim_address(connection, update);
    return status == QS_OK ? write_listing(connection, update, key) : status;
}
