/*
 * A worker's log, at a bounded rate. Each kind of line, as its format tells them apart, has a rate
 * of its own. So a flood of strangers does not hide the loss of a lane.
 */
#include "engine/engine.h"
#include "os/clock.h"

#include <stdio.h>
#include <stdlib.h>

/* Each kind may have this many lines in a period. One more line then counts the rest. */
#define LINES_IN_PERIOD 20
#define PERIOD_NS (5 * QS_SECOND)

struct log_kind {
    struct log_kind *next;
    qs_worker *worker;
    const char *format;
    qs_log_level level;
    uint64_t period_end_ns;
    uint64_t count; /* In this period. */
    struct timer timer;
    char first_left_out[QS_TEXT_BYTES];
};

static void write_line(const struct log_kind *kind, const char *line)
{
    kind->worker->options.log(kind->worker->options.log_user, kind->level, line);
}

static void end_period(struct log_kind *kind)
{
    char line[QS_TEXT_BYTES];

    timer_clear(&kind->worker->timers, &kind->timer);
    if (kind->count > LINES_IN_PERIOD) {
        (void)snprintf(line, sizeof(line), "left out %llu lines like this one: %.300s",
                       (unsigned long long)(kind->count - LINES_IN_PERIOD), kind->first_left_out);
        write_line(kind, line);
    }
    kind->count = 0;
}

static void period_has_passed(struct timer *timer)
{
    end_period(CONTAINER_OF(timer, struct log_kind, timer));
}

/* NULL if out of memory. */
static struct log_kind *find_kind(qs_worker *worker, qs_log_level level, const char *format)
{
    struct log_kind *kind = worker->log_kinds;

    while (kind && (kind->format != format || kind->level != level))
        kind = kind->next;
    if (!kind && (kind = malloc(sizeof(*kind))) != NULL) {
        *kind = (struct log_kind){worker->log_kinds, worker, format, level};
        worker->log_kinds = kind;
    }
    return kind;
}

void worker_log(qs_worker *worker, qs_log_level level, const char *format, ...)
{
    struct log_kind *kind = worker->options.log ? find_kind(worker, level, format) : NULL;
    char line[QS_TEXT_BYTES];
    va_list arguments;

    if (!kind)
        return;
    uint64_t now_ns = os_now_ns();
    if (now_ns >= kind->period_end_ns) {
        end_period(kind);
        kind->period_end_ns = now_ns + PERIOD_NS;
    }
    if (++kind->count > LINES_IN_PERIOD + 1)
        return;
    va_start(arguments, format);
    format_line(kind->count <= LINES_IN_PERIOD ? line : kind->first_left_out, format, arguments);
    va_end(arguments);
    if (kind->count <= LINES_IN_PERIOD)
        write_line(kind, line);
    else
        timer_set(&worker->timers, &kind->timer, kind->period_end_ns, period_has_passed);
}

void qs_log(qs_worker *worker, qs_log_level level, const char *text)
{
    if (!worker || !text)
        return;
    worker_touch(worker);
    worker_log(worker, level == QS_LOG_INFO ? QS_LOG_INFO : QS_LOG_WARNING, "%.383s", text);
}

void log_close(qs_worker *worker)
{
    while (worker->log_kinds) {
        struct log_kind *kind = worker->log_kinds;

        worker->log_kinds = kind->next;
        end_period(kind);
        free(kind);
    }
    worker->options.log = NULL;
}
