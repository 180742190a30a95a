#include "recording.h"

#include <openssl/crypto.h>
#include <stdio.h>

int unit_set_up(void **state)
{
    (void)state;
    return 0;
}

int unit_tear_down(void **state)
{
    (void)state;
    return 0;
}

struct record recorded(const char *name)
{
    struct record record = {0};
    char line[1024];
    size_t length = strlen(name);
    bool is_found = false;
    FILE *file = fopen(RECORDING, "re");

    assert_non_null(file);
    while (!is_found && fgets(line, sizeof(line), file))
        is_found = strncmp(line, name, length) == 0 && line[length] == ' ';
    assert_int_equal(fclose(file), 0);
    if (!is_found)
        fail_msg("%s has no record named %s", RECORDING, name);
    line[strcspn(line, "\n")] = '\0';
    assert_true(OPENSSL_hexstr2buf_ex(record.bytes, sizeof(record.bytes), &record.size,
                                      line + length, ' '));
    return record;
}

struct record assert_recorded(const char *name, const void *bytes, size_t size)
{
    struct record record = recorded(name);
    char text[2 * RECORD_MAX_BYTES + 1];

    assert_in_range(size, 1, RECORD_MAX_BYTES);
    assert_true(OPENSSL_buf2hexstr_ex(text, sizeof(text), NULL, bytes, size, 0));
    if (size != record.size || memcmp(bytes, record.bytes, size) != 0)
        fail_msg("%s is now %s", name, text);
    return record;
}
