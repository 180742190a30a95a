#include "soak/note.h"

#include <endian.h>
#include <inttypes.h>
#include <sodium.h>
#include <xxhash.h>

const struct service soak_service = {
    .code = UINT64_C(0x736f616b00000001),
    .request_size = sizeof(struct soak_request),
    .answer_size = sizeof(struct note),
    .mismatch = "it is 'quiesce soak serve'; use 'quiesce soak run' of the same version",
};

uint64_t process_number(void)
{
    static uint64_t number;

    while (!number) {
        randombytes_buf(&number, sizeof number);
    }
    return number;
}

static uint64_t checksum_of(const struct note *note)
{
    return htole64(XXH3_64bits(note, offsetof(struct note, checksum)));
}

void note_seal(struct note *note, uint64_t key)
{
    note->process = htole64(process_number());
    for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
        note->findings[kind] = htole64(tally[kind]);
    }
    note->key = htole64(key);
    note->checksum = checksum_of(note);
}

bool note_check(const struct note *note, uint64_t size)
{
    if (size == sizeof *note && note->checksum == checksum_of(note)) {
        return true;
    }
    tally_find(COUNT_CORRUPT, 1, "a control message has the wrong size or checksum");
    return false;
}

void note_adopt_findings(const struct note *note)
{
    static uint64_t server;
    static uint64_t known[FINDING_KINDS];
    bool is_first = note->process != server;

    server = note->process;
    for (enum count kind = 0; kind < FINDING_KINDS; kind++) {
        uint64_t found = le64toh(note->findings[kind]);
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
