#include "base/memory_limit.h"

#include "base/error.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Beside the bytes asked for, a process needs buffers for its peers, and page tables. */
#define SPARE_BYTES (8 * MIB)
#define SPARE_SHARE 128

struct limit {
    uint64_t bytes;
    char file[PATH_MAX]; /* Where it is set. Empty for the machine's memory. */
};

/* Gives the number after `label` on the first line that starts so, or else UINT64_MAX. */
static uint64_t read_number(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    uint64_t number = UINT64_MAX;
    char line[256];

    while (file && fgets(line, sizeof(line), file)) {
        if (strncmp(line, label, strlen(label)) == 0) {
            char *end = NULL;
            uint64_t found = strtoull(line + strlen(label), &end, 10);
            number = end > line + strlen(label) ? found : UINT64_MAX; /* Such as "max". */
            break;
        }
    }
    if (file)
        (void)fclose(file);
    return number;
}

static void lower_to(struct limit *limit, const char *folder, const char *name, const char *label)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
        return;
    uint64_t bytes = read_number(path, label);
    if (bytes < limit->bytes) {
        limit->bytes = bytes;
        memcpy(limit->file, path, sizeof(path));
    }
}

/* Reads the group at `mount` + `group`, and each of its ancestors as far as the mount shows. */
static void lower_to_groups(struct limit *limit, const char *mount, const char *group)
{
    char folder[PATH_MAX];

    (void)snprintf(folder, sizeof(folder), "%s%s", mount, strcmp(group, "/") == 0 ? "" : group);
    for (char *end = strchr(folder, '\0'); end && end >= folder + strlen(mount);
         end = strrchr(folder, '/')) {
        *end = '\0';
        lower_to(limit, folder, "memory.max", "");
        /* Past this one a process is not killed, but it all but stops. */
        lower_to(limit, folder, "memory.high", "");
        lower_to(limit, folder, "memory.limit_in_bytes", "");
    }
    /* Version 1 also tells of ancestors that a container cannot see. */
    lower_to(limit, mount, "memory.stat", "hierarchical_memory_limit ");
}

static bool list_has_memory(char *list)
{
    const char *word = strsep(&list, ",\n");

    while (word && strcmp(word, "memory") != 0)
        word = strsep(&list, ",\n");
    return word != NULL;
}

/* In mountinfo, a blank or a backslash in a path is a backslash and three octal digits. */
static char *unescape(char *path)
{
    char *out = path;

    for (const char *in = path; *in; out++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return path;
}

/* A line of mountinfo is "ID PARENT DEVICE ROOT MOUNT ... - TYPE SOURCE OPTIONS". */
static void lower_to_mount(struct limit *limit, char *line, const char *group, bool is_version_2)
{
    char *fields[5];

    if (!strstr(line, is_version_2 ? " - cgroup2 " : " - cgroup ") ||
        (!is_version_2 && !list_has_memory(strrchr(line, ' ') + 1)))
        return;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    if (!line)
        return;
    const char *root = unescape(fields[3]);
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, length) == 0 && (group[length] == '/' || group[length] == '\0'))
        lower_to_groups(limit, unescape(fields[4]), group + length);
}

static void lower_to_hierarchy(struct limit *limit, const char *group, bool is_version_2)
{
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    char *line = NULL;
    size_t room = 0;

    while (mounts && getline(&line, &room, mounts) > 0)
        lower_to_mount(limit, line, group, is_version_2);
    free(line);
    if (mounts)
        (void)fclose(mounts);
}

/* A line is "NUMBER:CONTROLLERS:GROUP", with no controllers for version 2. */
static void lower_to_cgroups(struct limit *limit)
{
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];

    while (groups && fgets(line, sizeof(line), groups)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        /* A group above the root of this process's namespace starts with "/..", and is hidden. */
        if (group && strncmp(group, "/../", 4) != 0 &&
            (!controllers[0] || list_has_memory(controllers)))
            lower_to_hierarchy(limit, group, !controllers[0]);
    }
    if (groups)
        (void)fclose(groups);
}

static double in_mib(uint64_t bytes)
{
    return (double)bytes / (double)MIB;
}

qs_status memory_limit_check(uint64_t size, const char *purpose)
{
    struct limit limit = {(uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE)};
    uint64_t used_kib = read_number("/proc/self/status", "RssAnon:");
    uint64_t other_bytes = SPARE_BYTES + (used_kib == UINT64_MAX ? 0 : used_kib * KIB);

    lower_to_cgroups(&limit);
    uint64_t left = limit.bytes - min_u64(other_bytes, limit.bytes);
    uint64_t most = left - left / SPARE_SHARE;
    if (size <= most)
        return QS_OK;
    if (!limit.file[0])
        return FAIL(QS_NO_RESOURCES,
                    "this machine has only %.0f MiB of memory, so %s of %.1f MiB does not fit; "
                    "give it at most %" PRIu64 " MiB",
                    in_mib(limit.bytes), purpose, in_mib(size), most / MIB);
    /* A container's path is long, and its end says the most. */
    size_t skipped = strlen(limit.file) - min_u64(strlen(limit.file), 100);
    return FAIL(QS_NO_RESOURCES,
                "the cgroup's memory limit is %.0f MiB, so %s of %.1f MiB does not fit; give it at "
                "most %" PRIu64 " MiB, or raise %s%s",
                in_mib(limit.bytes), purpose, in_mib(size), most / MIB, skipped ? "..." : "",
                limit.file + skipped);
}
