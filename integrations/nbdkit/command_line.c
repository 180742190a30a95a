#include "command_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* nbdkit's short options that take no value, and so can stand before an r in one word. */
#define SWITCHES "46fnosvV"

/* A long option may be cut short, as far as it differs from --run. */
static bool is_read_only_option(const char *word)
{
    size_t length = strlen(word);

    if (strncmp(word, "--re", strlen("--re")) == 0) {
        return strncmp(word, "--read-only", length) == 0 ||
               strncmp(word, "--readonly", length) == 0;
    }
    return word[0] == '-' && word[1 + strspn(word + 1, SWITCHES)] == 'r';
}

bool command_line_says_read_only(void)
{
    FILE *words = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    size_t room = 0;
    bool found = false;

    if (!words) {
        return false;
    }
    while (!found && getdelim(&word, &room, '\0', words) > 0 && strcmp(word, "--") != 0) {
        found = is_read_only_option(word);
    }
    free(word);
    fclose(words);
    return found;
}
