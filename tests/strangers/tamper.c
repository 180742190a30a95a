#include "tamper.h"

static struct tamper tampers[2];

static size_t pass(struct channel *channel, const uint8_t *bytes, size_t size)
{
    return channel->transport->write(channel, &(struct iovec){(void *)bytes, size}, 1);
}

/* Returns how many of the bytes are dealt with, and clears `has_room` once the channel is full. */
static size_t damage(struct tamper *tamper, struct channel *channel, const uint8_t *bytes,
                     size_t size, bool *has_room)
{
    size_t done = 0;

    if (tamper->damage == DAMAGE_FLIP) {
        done = pass(channel, &(uint8_t){bytes[0] ^ (uint8_t)(1 << tamper->bit % 8)}, 1);
        *has_room = done == 1;
        tamper->size = 1 - done;
    } else if (tamper->damage == DAMAGE_DROP) {
        done = min_u64(size, tamper->size);
        tamper->size -= done;
        tamper->at += done;
    } else {
        tamper->size -= pass(channel, tamper->seen + tamper->at - tamper->size, tamper->size);
        *has_room = tamper->size == 0;
    }
    tamper->has_hit |= *has_room;
    if (tamper->size == 0)
        tamper->damage = DAMAGE_NONE;
    return done;
}

static size_t write_part(struct tamper *tamper, struct channel *channel, struct iovec part)
{
    size_t done = 0;

    for (bool has_room = true; has_room && done < part.iov_len;) {
        const uint8_t *bytes = (const uint8_t *)part.iov_base + done;
        size_t size = part.iov_len - done;
        size_t run = 0;

        if (tamper->damage != DAMAGE_NONE && tamper->passed == tamper->at) {
            run = damage(tamper, channel, bytes, size, &has_room);
        } else {
            size =
                tamper->damage != DAMAGE_NONE ? min_u64(size, tamper->at - tamper->passed) : size;
            run = pass(channel, bytes, size);
            has_room = run == size;
        }
        if (tamper->passed < sizeof(tamper->seen))
            memcpy(tamper->seen + tamper->passed, bytes,
                   min_u64(run, sizeof(tamper->seen) - tamper->passed));
        tamper->passed += run;
        done += run;
    }
    return done;
}

static size_t tap(struct channel *channel, const struct iovec *parts, size_t count)
{
    const struct lane *lane = channel->owner;
    size_t written = 0;

    for (size_t i = 0; i < count; i++) {
        size_t done = write_part(&tampers[lane->dialled], channel, parts[i]);

        written += done;
        if (done < parts[i].iov_len)
            break;
    }
    return written;
}

struct tamper *tamper_with(struct lane *lane, enum damage damage, size_t at, size_t size,
                           uint8_t bit)
{
    struct tamper *tamper = &tampers[lane->dialled];

    assert_true(at <= sizeof(tamper->seen));
    tamper->size = damage == DAMAGE_REPEAT ? min_u64(size, at) : size;
    tamper->damage = tamper->size > 0 ? damage : DAMAGE_NONE;
    tamper->at = at;
    tamper->bit = bit;
    tamper->has_hit = false;
    tamper->passed = 0;
    lane_tap(lane, tap);
    return tamper;
}

bool tamper_has_seen(const struct tamper *tamper, const void *bytes, size_t size)
{
    return memmem(tamper->seen, min_u64(tamper->passed, sizeof(tamper->seen)), bytes, size) != NULL;
}

void silence_break(struct node *client, const struct silence *silence)
{
    worker_touch(at(client));
    handshake_start(silence->dialer);
}
