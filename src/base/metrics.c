/* A page of metrics: families of series, which sum what is added to them, and their text. */
#include "base/metrics.h"

#include "base/list.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#define NAME_BYTES 64
/* A method's name may double as it is escaped. */
#define LABELS_BYTES (2 * QS_MAX_METHOD_BYTES + 64)

struct family {
    struct link link;
    struct list series;
    const char *type;
    const char *help;
    char name[NAME_BYTES];
};

/* One line of the page. */
struct series {
    struct link link;
    uint64_t value;
    bool is_time;    /* The value is in nanoseconds, and is shown in seconds. */
    const char *key; /* The line up to its value. */
};

struct qs_metrics {
    struct list families;
    void *by_key; /* A tree of every series. */
    bool is_short_of_memory;
    char *text;
    size_t text_size;
};

qs_status qs_metrics_open(qs_metrics **metrics)
{
    if (!metrics)
        return fail_null("the place for the metrics");
    *metrics = calloc(1, sizeof(**metrics));
    if (!*metrics)
        return fail_with(QS_NO_RESOURCES);
    list_init(&(*metrics)->families);
    return QS_OK;
}

void qs_metrics_close(qs_metrics *metrics)
{
    if (!metrics)
        return;
    tdestroy(metrics->by_key, free);
    LIST_FOR_EACH (family, &metrics->families, struct family, link)
        free(family);
    free(metrics->text);
    free(metrics);
}

qs_status metrics_status(const qs_metrics *metrics)
{
    return metrics->is_short_of_memory ? fail_with(QS_NO_RESOURCES) : QS_OK;
}

/* NULL if out of memory. */
static struct family *find_family(qs_metrics *metrics, const char *name, const char *type,
                                  const char *help)
{
    LIST_FOR_EACH (family, &metrics->families, struct family, link) {
        if (strcmp(family->name, name) == 0)
            return family;
    }
    struct family *family = malloc(sizeof(*family));
    if (!family)
        return NULL;
    *family = (struct family){.type = type, .help = help};
    (void)snprintf(family->name, sizeof(family->name), "%s", name);
    list_init(&family->series);
    list_append(&metrics->families, &family->link);
    return family;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct series *)a)->key, ((const struct series *)b)->key);
}

/* `labels` is empty, or has a comma after each. */
static void add(qs_metrics *metrics, struct family *family, const char *suffix, const char *labels,
                uint64_t value)
{
    size_t key_size = NAME_BYTES + strlen(suffix) + strlen(labels) + 2;
    struct series *fresh = family ? malloc(sizeof(*fresh) + key_size) : NULL;
    struct series **found = NULL;

    if (fresh) {
        char *key = (char *)(fresh + 1);

        *fresh = (struct series){.is_time = strcmp(suffix, "_sum") == 0, .key = key};
        (void)snprintf(key, key_size, "%s%s%s%s", family->name, suffix, *labels ? "{" : "", labels);
        if (*labels)
            key[strlen(key) - 1] = '}';
        found = tsearch(fresh, &metrics->by_key, compare_keys);
    }
    if (found && *found == fresh)
        list_append(&family->series, &fresh->link);
    else
        free(fresh);
    if (found)
        (*found)->value += value;
    metrics->is_short_of_memory |= !found;
}

void metrics_add_figures(qs_metrics *metrics, const char *group, const qs_figure *figures,
                         const void *stats)
{
    for (const qs_figure *figure = figures; figure->name; figure++) {
        char name[NAME_BYTES];
        uint64_t value = 0;

        memcpy(&value, (const char *)stats + figure->offset, sizeof(value));
        (void)snprintf(name, sizeof(name), "quiesce_%s_%s%s", group, figure->name,
                       figure->is_total ? "_total" : "");
        add(metrics,
            find_family(metrics, name, figure->is_total ? "counter" : "gauge", figure->help), "",
            "", value);
    }
}

/* A method's name is printable ASCII, in which only a quote and a backslash need escaping. */
static size_t start_labels(char labels[LABELS_BYTES], const char *method)
{
    char *end = labels;

    *end = '\0';
    if (!method)
        return 0;
    end = stpcpy(end, "method=\"");
    for (; *method; method++) {
        if (*method == '"' || *method == '\\')
            *end++ = '\\';
        *end++ = *method;
    }
    return (size_t)(stpcpy(end, "\",") - labels);
}

void metrics_add_failures(qs_metrics *metrics, const char *name, const char *help,
                          const char *method, const uint64_t counts[STATUS_COUNT])
{
    struct family *family = find_family(metrics, name, "counter", help);
    char labels[LABELS_BYTES];
    size_t used = start_labels(labels, method);

    for (int code = 1; code < STATUS_COUNT; code++) {
        if (counts[code] == 0)
            continue;
        (void)snprintf(labels + used, sizeof(labels) - used, "cause=\"%s\",",
                       qs_status_name((qs_status)-code));
        add(metrics, family, "", labels, counts[code]);
    }
}

void metrics_add_times(qs_metrics *metrics, const char *name, const char *help, const char *method,
                       const struct time_histogram *histogram)
{
    struct family *family = find_family(metrics, name, "histogram", help);
    char labels[LABELS_BYTES];
    size_t used = start_labels(labels, method);
    uint64_t count = 0;

    for (unsigned bucket = 0; bucket < TIME_BUCKETS; bucket++) {
        uint64_t end_us = UINT64_C(1) << bucket;

        count += histogram->counts[bucket];
        /* %f would follow the program's locale. */
        (void)snprintf(labels + used, sizeof(labels) - used,
                       bucket + 1 < TIME_BUCKETS ? "le=\"%" PRIu64 ".%06" PRIu64 "\","
                                                 : "le=\"+Inf\",",
                       end_us / 1000000, end_us % 1000000);
        add(metrics, family, "_bucket", labels, count);
    }
    labels[used] = '\0';
    add(metrics, family, "_sum", labels, histogram->sum_ns);
    add(metrics, family, "_count", labels, count);
}

static void write_page(const qs_metrics *metrics, FILE *page)
{
    LIST_FOR_EACH (family, &metrics->families, struct family, link) {
        (void)fprintf(page, "# HELP %s %s.\n# TYPE %s %s\n", family->name, family->help,
                      family->name, family->type);
        LIST_FOR_EACH (series, &family->series, struct series, link) {
            if (series->is_time)
                (void)fprintf(page, "%s %" PRIu64 ".%09" PRIu64 "\n", series->key,
                              series->value / QS_SECOND, series->value % QS_SECOND);
            else
                (void)fprintf(page, "%s %" PRIu64 "\n", series->key, series->value);
        }
    }
}

qs_status qs_metrics_text(qs_metrics *metrics, const char **text)
{
    if (!metrics || !text)
        return fail_null(metrics ? "the place for the text" : "the metrics");
    free(metrics->text);
    metrics->text = NULL;
    FILE *page = open_memstream(&metrics->text, &metrics->text_size);
    if (!page)
        return fail_with(QS_NO_RESOURCES);
    write_page(metrics, page);
    bool is_whole = !ferror(page) && !metrics->is_short_of_memory;
    if (fclose(page) != 0 || !is_whole)
        return fail_with(QS_NO_RESOURCES);
    *text = metrics->text;
    return QS_OK;
}
