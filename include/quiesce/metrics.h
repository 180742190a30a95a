/**
 * @file
 * A page of metrics in Prometheus's text format, as the `quiesce` program serves at /metrics.
 *
 * Open a page for each scrape, add what it should cover, and take its text. A figure that is added
 * twice is summed, so one page can cover all the workers of a server. Add an object's figures from
 * the thread of that object's worker. Only one thread at a time may use the page.
 */
#ifndef QUIESCE_METRICS_H
#define QUIESCE_METRICS_H

#include <quiesce/cache.h>
#include <quiesce/channel.h>
#include <quiesce/rpc.h>
#include <quiesce/volume.h>

QS_BEGIN_DECLS

typedef struct qs_metrics qs_metrics;

/** Starts an empty page, which the caller must free with qs_metrics_close(). */
QS_API qs_status qs_metrics_open(qs_metrics **metrics);

/** Adds qs_worker_stats, and the operations that have failed, by cause. */
QS_API qs_status qs_metrics_add_worker(qs_metrics *metrics, const qs_worker *worker);

/**
 * Adds qs_server_stats, and for each method its failures by cause and a histogram of its times. A
 * call is timed from when the server takes it in until its reply has left. That costs two reads of
 * the clock, so a server starts timing only once it has been added to a page.
 */
QS_API qs_status qs_metrics_add_server(qs_metrics *metrics, qs_server *server);

/** Adds qs_channel_stats. */
QS_API qs_status qs_metrics_add_channel(qs_metrics *metrics, const qs_channel *channel);

/** Adds qs_cache_stats, and the node's calls as by qs_metrics_add_server(). */
QS_API qs_status qs_metrics_add_cache_server(qs_metrics *metrics, qs_cache_server *server);

/** Adds a volume's figures and calls, and its worker. Any thread may call it. */
QS_API qs_status qs_metrics_add_volume_server(qs_metrics *metrics, qs_volume_server *server);

/** Gives the page's text, which the page owns. It is valid until the next call with @p metrics. */
QS_API qs_status qs_metrics_text(qs_metrics *metrics, const char **text);

/** Frees the page and its text. NULL is allowed. */
QS_API void qs_metrics_close(qs_metrics *metrics);

/** Describes one field of qs_cache_stats. */
typedef struct qs_figure {
    const char *name;
    const char *help;
    uint32_t offset;   /**< The offset of its uint64_t in the struct. */
    uint32_t is_total; /**< 1 if it only grows, and 0 for a current amount. */
} qs_figure;

/** Describes field number @p index of qs_cache_stats. Returns NULL past the last. */
QS_API const qs_figure *qs_cache_figure(unsigned index);

QS_END_DECLS

#endif
