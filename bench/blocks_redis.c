/*
 * Pipelined SETs and GETs, at their best. hiredis only connects. It would copy each block twice
 * more, so blocks go straight between their places and the socket: the replies' sizes are known.
 */
#include "blocks.h"

#include <errno.h>
#include <hiredis.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_DEPTH 256
#define COMMAND_BYTES (KEY_BYTES + 48)
#define HEADER_BYTES 16
#define END_BYTES 2
#define PARTS_OF_BLOCK 3

/* The commands or the replies of one batch. Each is a text, and perhaps a block and a line's end.
 */
struct message {
    struct iovec parts[PARTS_OF_BLOCK * MAX_DEPTH];
    struct msghdr header;
    size_t size;
};

static redisContext *redis;

static void open_redis(const struct plan *plan)
{
    /* Unlike TCP's, the buffer of a Unix socket does not grow by itself. */
    const int buffer_bytes = 4 << 20;
    bool is_path = plan->address[0] == '/';

    redis = is_path ? redisConnectUnix(plan->address)
                    : redisConnect("127.0.0.1", (int)number(plan->address, UINT16_MAX));
    if (!redis || redis->err)
        die("reach Redis", redis ? redis->errstr : "out of memory");
    if (is_path && setsockopt(redis->fd, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(int)) != 0)
        die("enlarge the socket's buffer", strerror(errno));
}

static void clear(struct message *message)
{
    message->header = (struct msghdr){.msg_iov = message->parts};
    message->size = 0;
}

static void add(struct message *message, void *bytes, size_t size)
{
    message->parts[message->header.msg_iovlen++] = (struct iovec){bytes, size};
    message->size += size;
}

static size_t write_command(char *text, enum action action, const char *key, size_t block_bytes)
{
    if (action == PUT)
        return (size_t)snprintf(text, COMMAND_BYTES, "*3\r\n$3\r\nSET\r\n$%zu\r\n%s\r\n$%zu\r\n",
                                strlen(key), key, block_bytes);
    return (size_t)snprintf(text, COMMAND_BYTES, "*2\r\n$3\r\n%s\r\n$%zu\r\n%s\r\n",
                            action == FETCH ? "GET" : "DEL", strlen(key), key);
}

static void start(const struct plan *plan, enum action action, size_t first, size_t count)
{
    static char end[] = "\r\n";
    char commands[MAX_DEPTH][COMMAND_BYTES];
    struct message message;

    if (count > MAX_DEPTH)
        die("ask Redis", "one system call cannot send so deep a batch");
    clear(&message);
    for (size_t index = 0; index < count; index++) {
        add(&message, commands[index],
            write_command(commands[index], action, plan->keys[first + index], plan->size));
        if (action == PUT) {
            add(&message, plan->memory + (first + index) * plan->size, plan->size);
            add(&message, end, END_BYTES);
        }
    }
    ssize_t size = sendmsg(redis->fd, &message.header, MSG_NOSIGNAL);
    if (size != (ssize_t)message.size)
        die("ask Redis", size < 0 ? strerror(errno) : "the commands were cut short");
}

static void finish(const struct plan *plan, enum action action, size_t first, size_t count)
{
    char replies[MAX_DEPTH][HEADER_BYTES + END_BYTES];
    char expected[HEADER_BYTES];
    struct message message;

    if (action == FETCH)
        snprintf(expected, sizeof expected, "$%zu\r\n", plan->size);
    else
        snprintf(expected, sizeof expected, "%s\r\n", action == PUT ? "+OK" : ":1");
    clear(&message);
    for (size_t index = 0; index < count; index++) {
        add(&message, replies[index], strlen(expected));
        if (action == FETCH) {
            add(&message, plan->memory + (first + index) * plan->size, plan->size);
            add(&message, replies[index] + HEADER_BYTES, END_BYTES);
        }
    }
    ssize_t size = recvmsg(redis->fd, &message.header, MSG_WAITALL);
    if (size != (ssize_t)message.size)
        die("read from Redis", size < 0 ? strerror(errno) : "its replies were cut short");
    for (size_t index = 0; index < count; index++) {
        if (memcmp(replies[index], expected, strlen(expected)) != 0)
            die("read from Redis", "a command did not succeed");
    }
}

const struct store redis_store = {open_redis, start, finish};
