#include "common/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/** A pipe that can be written to at all takes this much without blocking. */
#define ENTRY_BYTES 4096
#define TIME_BYTES 40
#define HELD_ENTRIES 32

static enum log_format chosen_format;
static unsigned most_shown;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_started;
static char held[HELD_ENTRIES][ENTRY_BYTES];
static unsigned held_count;
static unsigned long long dropped_count;

void log_configure(enum log_format format, unsigned most)
{
    chosen_format = format;
    most_shown = most;
}

static void format_now(char text[TIME_BYTES])
{
    struct timespec now;
    struct tm parts;

    clock_gettime(CLOCK_REALTIME, &now);
    size_t used = strftime(text, TIME_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    (void)snprintf(text + used, TIME_BYTES - used, ".%03ldZ", now.tv_nsec / 1000000);
}

/** JSON must be UTF-8, which a file's name need not be. The library's own lines are ASCII too. */
static void copy_as_ascii(char message[LINE_BYTES], const char *line)
{
    size_t size = 0;

    for (; line[size] && size < LINE_BYTES - 1; size++) {
        message[size] = (char)((unsigned char)line[size] < 0x80 ? line[size] : '?');
    }
    message[size] = '\0';
}

/** The line has no control characters, so its JSON is at most twice as long. */
static void format_entry(char entry[ENTRY_BYTES], const char *level, const char *line)
{
    char time[TIME_BYTES];

    format_now(time);
    if (chosen_format == LOG_TEXT) {
        (void)snprintf(entry, ENTRY_BYTES, "%s %s: %s", time, level, line);
        return;
    }
    char message[LINE_BYTES];
    copy_as_ascii(message, line);
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "time", time);
    cJSON_AddStringToObject(object, "level", level);
    cJSON_AddStringToObject(object, "message", message);
    if (!cJSON_PrintPreallocated(object, entry, ENTRY_BYTES, false)) {
        (void)snprintf(entry, ENTRY_BYTES, "{}");
    }
    cJSON_Delete(object);
}

static bool write_if_room(const char *entry)
{
    struct pollfd errors = {.fd = STDERR_FILENO, .events = POLLOUT};

    return poll(&errors, 1, 0) == 1 && errors.revents == POLLOUT &&
           fprintf(stderr, "%s\n", entry) > 0;
}

/** Call it with the lock. */
static void write_entry(const char *entry)
{
    if (dropped_count > 0) {
        char line[LINE_BYTES];
        char notice[ENTRY_BYTES];

        (void)snprintf(line, sizeof line, "dropped %llu lines, for which the log had no room",
                       dropped_count);
        format_entry(notice, "warning", line);
        dropped_count = write_if_room(notice) ? 0 : dropped_count;
    }
    dropped_count += dropped_count > 0 || !write_if_room(entry);
}

void log_start(void)
{
    pthread_mutex_lock(&lock);
    has_started = true;
    for (unsigned index = 0; index < held_count; index++) {
        write_entry(held[index]);
    }
    held_count = 0;
    pthread_mutex_unlock(&lock);
}

void log_line(qs_log_level level, const char *format, ...)
{
    char line[LINE_BYTES];
    char entry[ENTRY_BYTES];
    va_list values;

    if ((unsigned)level > most_shown) {
        return;
    }
    va_start(values, format);
    format_line(line, format, values);
    va_end(values);
    format_entry(entry, level == QS_LOG_WARNING ? "warning" : "info", line);
    pthread_mutex_lock(&lock);
    if (has_started) {
        write_entry(entry);
    } else if (held_count < HELD_ENTRIES) {
        (void)snprintf(held[held_count++], ENTRY_BYTES, "%s", entry);
    } else {
        dropped_count++;
    }
    pthread_mutex_unlock(&lock);
}

void log_write_bare(const char *level, const char *line)
{
    char entry[ENTRY_BYTES];

    if (chosen_format == LOG_JSON) {
        format_entry(entry, level, line);
    }
    (void)fprintf(stderr, "%s\n", chosen_format == LOG_JSON ? entry : line);
}
