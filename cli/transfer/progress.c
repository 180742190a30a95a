#include "transfer/progress.h"

#include "common/units.h"

#include <quiesce/system.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define REDRAW_NS (100 * QS_MS)

void progress_start(struct progress *progress, uint64_t total_bytes, bool wanted)
{
    *progress = (struct progress){
        .wanted = wanted && isatty(STDERR_FILENO),
        .total_bytes = total_bytes,
        .started_ns = qs_now_ns(),
    };
}

/** A line that wraps cannot be drawn over. */
static int usable_columns(void)
{
    struct winsize window = {0};

    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    return (window.ws_col ? window.ws_col : 80) - 1;
}

void progress_update(struct progress *progress, uint64_t done_bytes, uint64_t now_ns)
{
    static const char full[] = "##############################";
    const int width = sizeof full - 1;
    char line[160];

    if (!progress->wanted || now_ns - progress->drawn_ns < REDRAW_NS) {
        return;
    }
    struct amount done = format_size(done_bytes);
    struct amount rate =
        format_size((uint64_t)per_second((double)done_bytes, now_ns - progress->started_ns));
    uint64_t total_bytes = progress->total_bytes;
    if (total_bytes == SIZE_UNKNOWN || total_bytes == 0 || done_bytes > total_bytes) {
        (void)snprintf(line, sizeof line, "%s  %s/s", done.text, rate.text);
    } else {
        double share = (double)done_bytes / (double)total_bytes;
        (void)snprintf(line, sizeof line, "%3d%% [%-*.*s] %s of %s  %s/s", (int)(share * 100),
                       width, (int)(share * width), full, done.text, format_size(total_bytes).text,
                       rate.text);
    }
    (void)fprintf(stderr, "\r%.*s\033[K", usable_columns(), line);
    progress->drawn_ns = now_ns;
    progress->visible = true;
}

void progress_erase(struct progress *progress)
{
    if (progress->visible) {
        (void)fputs("\r\033[K", stderr);
    }
    progress->visible = false;
}
