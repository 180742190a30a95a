/* The trace, the counts and failures. */
#include "world/kernel.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#define MAX_COUNTS 1024
#define CACHED_NAMES 2048
#define FAILURE_BYTES 2048

struct count {
    const char *name;
    uint64_t value;
};

static FILE *stream;
static uint64_t hash;
static void (*failure_handler)(const char *text);

static struct count counts[MAX_COUNTS];
static size_t count_total;
/* By a literal's address, which saves comparing text. Equal literals may lie at several. */
static struct {
    const char *name;
    struct count *count;
} cache[CACHED_NAMES];

void sim_record_open(FILE *trace)
{
    stream = trace;
    hash = 0;
}

uint64_t sim_record_close(void)
{
    stream = NULL;
    return hash;
}

static void mix(uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    hash ^= hash >> 29;
}

static uint64_t fold_text(const char *text, size_t limit)
{
    uint64_t folded = 0;

    for (size_t i = 0; i < limit && text[i]; i++)
        folded = folded * 33 + (uint8_t)text[i];
    return folded;
}

/* Takes the arguments of the conversion that follows a '%', and returns its last character. */
static const char *mix_conversion(const char *format, va_list *arguments)
{
    size_t limit = SIZE_MAX;
    bool wide = false;

    for (;; format++) {
        if (*format == '*') {
            size_t value = (size_t)va_arg(*arguments, int);
            limit = format[-1] == '.' ? value : limit;
        } else if (*format == 'l' || *format == 'z' || *format == 'j' || *format == 't') {
            wide = true;
        } else if (*format == '%' || (*format >= 'A' && *format != 'h')) {
            break;
        }
    }
    if (*format == 's')
        mix(fold_text(va_arg(*arguments, const char *), limit));
    else if (strchr("udxXico", *format))
        mix(wide ? va_arg(*arguments, uint64_t) : va_arg(*arguments, unsigned));
    else if (*format != '%')
        sim_fail("a trace cannot take %%%c; give integers and strings", *format);
    return format;
}

static void print_line(const char *format, va_list arguments)
{
    const struct sim_process *process = sim_current();
    uint64_t now_ns = sim_now_ns();

    fprintf(stream, "%" PRIu64 ".%09" PRIu64 " ", now_ns / SIM_SECOND, now_ns % SIM_SECOND);
    if (process)
        fprintf(stream, "p%-3u ", process->number);
    else
        fputs("     ", stream);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    vfprintf(stream, format, arguments);
#pragma GCC diagnostic pop
    fputc('\n', stream);
}

void sim_trace(const char *format, ...)
{
    uint64_t folded = sim_now_ns();
    va_list arguments;

    if (UNLIKELY(stream)) {
        va_start(arguments, format);
        print_line(format, arguments);
        va_end(arguments);
    }
    va_start(arguments, format);
    for (; *format; format++) {
        if (*format == '%')
            format = mix_conversion(format + 1, &arguments);
        else
            folded = folded * 33 + (uint8_t)*format;
    }
    va_end(arguments);
    mix(folded);
}

static struct count *find_count(const char *name)
{
    for (size_t i = 0; i < count_total; i++) {
        if (strcmp(counts[i].name, name) == 0)
            return &counts[i];
    }
    return NULL;
}

void sim_count(const char *name)
{
    size_t slot = (uintptr_t)name / 8 % CACHED_NAMES;

    if (UNLIKELY(cache[slot].name != name)) {
        struct count *count = find_count(name);
        if (!count && count_total == MAX_COUNTS)
            sim_fail("more than %d names are counted; raise MAX_COUNTS", MAX_COUNTS);
        if (!count) {
            count = &counts[count_total++];
            count->name = name;
        }
        cache[slot].name = name;
        cache[slot].count = count;
    }
    cache[slot].count->value++;
}

void sim_note(const char *name)
{
    sim_count(name);
    sim_trace("%s", name);
}

uint64_t sim_counted(const char *name)
{
    const struct count *count = find_count(name);

    return count ? count->value : 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct count *)a)->name, ((const struct count *)b)->name);
}

void sim_counts_visit(void (*visit)(const char *name, uint64_t count))
{
    qsort(counts, count_total, sizeof(*counts), compare_names);
    memset(cache, 0, sizeof(cache));
    for (size_t i = 0; i < count_total; i++)
        visit(counts[i].name, counts[i].value);
}

void sim_on_failure(void (*handler)(const char *text))
{
    failure_handler = handler;
}

_Noreturn void sim_fail(const char *format, ...)
{
    static char text[FAILURE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    sim_trace("failed: %s", text);
    if (stream)
        fflush(stream);
    sim_enter(NULL); /* The handler's memory is its own. */
    if (failure_handler)
        failure_handler(text);
    fprintf(stderr, "%s\n", text);
    abort();
}
