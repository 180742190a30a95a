#include "services/cache/redis/command.h"

#include <stdlib.h>

static bool make_room(struct batch *batch)
{
    if (batch->count < batch->capacity)
        return true;
    size_t capacity = max_u64(2 * batch->capacity, 4);
    struct command *commands = realloc(batch->commands, capacity * sizeof(*commands));
    if (!commands)
        return false;
    batch->commands = commands;
    batch->capacity = capacity;
    return true;
}

void batch_add(struct batch *batch, unsigned group, size_t count, const char **words,
               const size_t *sizes)
{
    char *text = NULL;
    long long size =
        make_room(batch) ? redisFormatCommandArgv(&text, (int)count, words, sizes) : -1;

    if (size < 0)
        batch->lacks_memory = true;
    else
        batch->commands[batch->count++] =
            (struct command){.text = text, .size = (size_t)size, .group = group};
}

void batch_clear(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        redisFreeCommand(batch->commands[i].text);
        freeReplyObject(batch->commands[i].reply);
    }
    free(batch->commands);
    *batch = (struct batch){0};
}

qs_status command_refuse_reply(struct failure *failure)
{
    return FAIL_INTO(failure, QS_INCOMPATIBLE,
                     "the directory gave a reply of the wrong kind; check that it is Redis 6.2 or "
                     "later, or Valkey");
}

qs_status command_check(const struct command *command, int type, struct failure *failure)
{
    if (command->reply)
        return command->reply->type == type ? QS_OK : command_refuse_reply(failure);
    *failure = command->failure;
    return failure->status;
}
