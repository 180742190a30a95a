/** @file `quiesce keygen`: writes a new shared key, as a line of text that survives pasting. */
#include "common/commands.h"
#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_BITS 256

/** Never replaces a file: peers may depend on the key in it. */
static bool store(const char *path, const char *key)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

    if (descriptor < 0) {
        return fail_system(errno, "create", path);
    }
    bool stored = dprintf(descriptor, "%s\n", key) > 0 && fsync(descriptor) == 0;
    if (!stored) {
        fail_system(errno, "write", path);
        unlink(path);
    }
    close(descriptor);
    return stored;
}

static bool run_keygen(const struct arguments *arguments)
{
    const char *path = arguments->operands[0];
    unsigned char secret[KEY_BITS / 8];
    char key[2 * sizeof secret + 1];

    if (!arguments_allow_output(arguments, path)) {
        return false;
    }
    if (getentropy(secret, sizeof secret) != 0) {
        return fail("the system gives no random numbers; allow getrandom()");
    }
    format_hex(key, secret, sizeof secret);
    if (is_standard_stream(path)) {
        puts(key);
        return true;
    }
    if (!store(path, key)) {
        return false;
    }
    if (arguments->json) {
        cJSON *report = cJSON_CreateObject();
        cJSON_AddNumberToObject(report, "bits", KEY_BITS);
        return print_json(report);
    }
    say("wrote a key to %s; copy it to the other side and give both --key-file", path);
    return true;
}

const struct command keygen_command = {
    .name = "keygen",
    .operands = {"FILE"},
    .summary = "Write a new shared key",
    .run = run_keygen,
};
