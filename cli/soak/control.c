#include "soak/control.h"

#include <endian.h>
#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

const struct service soak_service = {
    .code = UINT64_C(0x736f616b00000001),
    .request_size = sizeof(struct soak_request),
    .answer_size = sizeof(struct control),
    .mismatch = "it is 'quiesce soak serve'; use 'quiesce soak run' of the same version",
};

uint64_t process_number(void)
{
    static uint64_t number;

    /* No worker opens on a system where this can fail. */
    while (!number && getentropy(&number, sizeof number) == 0) {
    }
    return number;
}

static uint64_t checksum_of(const struct control *control)
{
    return htole64(XXH3_64bits(control, offsetof(struct control, checksum)));
}

void control_seal(struct control *control, uint64_t key)
{
    control->process = htole64(process_number());
    for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
        control->findings[kind] = htole64(tally[kind]);
    }
    control->key = htole64(key);
    control->checksum = checksum_of(control);
}

bool control_check(const struct control *control, uint64_t size)
{
    if (size == sizeof *control && control->checksum == checksum_of(control)) {
        return true;
    }
    tally_find(COUNT_CORRUPT, 1, "a control message has the wrong size or checksum");
    return false;
}

void control_adopt_findings(const struct control *control)
{
    static uint64_t server;
    static uint64_t known[FINDING_KINDS];
    bool is_first = control->process != server;

    server = control->process;
    for (enum count kind = 0; kind < FINDING_KINDS; kind++) {
        uint64_t found = le64toh(control->findings[kind]);
        if (is_first) {
            known[kind] = found;
        } else if (found > known[kind]) {
            tally[COUNT_FOUND_BY_SERVER] += found - known[kind];
            tally_find(kind, found - known[kind], "%" PRIu64 " at the server; see its output",
                       found - known[kind]);
            known[kind] = found;
        }
    }
}
