/* Replacing the keys of a running worker. */
#include "link/private.h"

#include <openssl/crypto.h>

/*
 * Whoever has only a key that is gone must not stay in. A dialer moves to its first key at once, so
 * that its lanes are not closed from the other end at a time when it does not poll.
 */
static void drop_lanes_of_old_keys(struct links *links)
{
    char text[ENDPOINT_TEXT_BYTES];

    LIST_FOR_EACH (lane, &links->keyed_lanes, struct lane, greeting.among_keyed) {
        uint64_t id = lane->greeting.key_id;

        if (lane->dialled ? id != links->keys.held[0].id : !keys_find(&links->keys, id))
            lane_fail(lane, FAILURE(QS_UNREACHABLE, "the lane with %s has an old key",
                                    endpoint_format(&lane->channel->remote, text)));
    }
}

/* Uses the keys if reading them gave QS_OK, and wipes them. */
static qs_status replace(qs_worker *worker, struct keys *keys, qs_status status)
{
    if (status == QS_OK) {
        worker_touch(worker);
        if (!keys_find(&worker->links->keys, keys->held[0].id) &&
            !keys_find(&worker->links->keys, keys->held[1].id))
            worker_log(worker, QS_LOG_WARNING,
                       "no key is as it was, so peers that have only an old one are shut out");
        worker->links->keys = *keys;
        worker_log(worker, QS_LOG_INFO, "this side now has %s",
                   keys->count == 1 ? "one key" : "two keys");
        drop_lanes_of_old_keys(worker->links);
    }
    OPENSSL_cleanse(keys, sizeof(*keys));
    return status;
}

qs_status qs_worker_set_key(qs_worker *worker, const void *key, size_t key_size)
{
    struct keys keys = {0};

    if (!worker || !key)
        return fail_null(worker ? "the key" : "the worker");
    if (worker->links->keys.count == 0)
        return FAIL(QS_INVALID, "this worker was opened with no key; open another with one");
    return replace(worker, &keys, keys_parse(&keys, key, key_size, "the call"));
}

qs_status qs_worker_reload_key(qs_worker *worker)
{
    struct keys keys = {0};

    if (!worker)
        return fail_null("the worker");
    if (!worker->links->key_file)
        return FAIL(QS_INVALID, "this worker was opened with no key file; open another with one");
    return replace(worker, &keys, keys_read_file(&keys, worker->links->key_file, "the path"));
}
