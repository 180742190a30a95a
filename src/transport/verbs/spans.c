/*
 * Choosing the spans that an exposure's keys cover. A key costs the same whatever it covers, so a
 * long list gets a few that take in its gaps too. But a registration pins what it covers, so one is
 * never much larger than the bytes that it is for.
 */
#include "transport/verbs/exposure.h"

/* A list of this many runs never has its gaps covered. */
#define ALWAYS_EXACT 8
#define MAX_COVERING 128
/* More registrations than this cost more than copying, unless they are large. */
#define FEW_REGISTRATIONS 64
#define MAX_REGISTRATIONS 4096

static bool continues(const struct segment *segment)
{
    return segment_region(segment - 1) == segment_region(segment) &&
           segment[-1].address + segment_span(segment - 1) == segment->address;
}

/* With no spans, it only counts them. */
static uint32_t plan_exact(const struct exposure *exposure, struct span *spans)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < exposure->count; i++) {
        const struct segment *segment = &exposure->segments[i];
        bool is_new = i == 0 || !continues(segment);
        count += is_new;
        if (spans && is_new)
            spans[count - 1] = (struct span){segment->address, 0, segment_region(segment), i};
        if (spans)
            spans[count - 1].size += segment_span(segment);
    }
    return count;
}

/* Segments share a span if they start in the same part of a region, so that a window can fit it. */
static bool joins(const struct span *span, const struct segment *segment)
{
    const struct region *region = span->region;

    if (region != segment_region(segment))
        return false;
    if (!region)
        return span->address + span->size == segment->address;
    return (uint64_t)(span->address - region->address) / (MAX_WINDOW_BYTES / 2) ==
           (uint64_t)(segment->address - region->address) / (MAX_WINDOW_BYTES / 2);
}

/* Returns the number of spans, or zero if it would take too many. */
static uint32_t plan_covering(const struct exposure *exposure, struct span spans[MAX_COVERING])
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < exposure->count; i++) {
        const struct segment *segment = &exposure->segments[i];
        struct span *span = spans;

        while (span < spans + count && !joins(span, segment))
            span++;
        if (span == spans + MAX_COVERING)
            return 0;
        if (span == spans + count)
            spans[count++] = (struct span){segment->address, 0, segment_region(segment)};
        char *end = span->address + span->size;
        if (segment->address + segment_span(segment) > end)
            end = segment->address + segment_span(segment);
        if (segment->address < span->address)
            span->address = segment->address;
        span->size = (uint64_t)(end - span->address);
    }
    return count;
}

static enum layout judge_covering(struct verbs_device *device, const struct span *spans,
                                  uint32_t count, uint64_t wanted_bytes)
{
    uint64_t covered_bytes = 0;
    uint64_t pinned_bytes = 0;

    for (const struct span *span = spans; span < spans + count; span++) {
        covered_bytes += span->size;
        if (span->size > MAX_WINDOW_BYTES || !verbs_region_key_for_windows(device, span->region))
            pinned_bytes += span->size;
    }
    if (count == 0 || pinned_bytes > 2 * wanted_bytes)
        return LAYOUT_EXACT;
    return covered_bytes > 2 * wanted_bytes ? LAYOUT_SPARSE : LAYOUT_COVERING;
}

struct verbs_exposure *verbs_spans_plan(struct verbs_device *device,
                                        const struct exposure *exposure)
{
    const struct segment *last = &exposure->segments[exposure->count - 1];
    uint64_t size = last->offset + last->size;
    struct span covering[MAX_COVERING];
    uint32_t exact_count = plan_exact(exposure, NULL);
    uint32_t count = exact_count > ALWAYS_EXACT ? plan_covering(exposure, covering) : 0;
    enum layout layout = judge_covering(device, covering, count, size);

    if (layout == LAYOUT_EXACT) {
        count = exact_count;
        if (count > MAX_REGISTRATIONS ||
            (count > FEW_REGISTRATIONS && size / count < VERBS_CALL_COST_BYTES))
            return NULL;
    }
    struct verbs_exposure *opened =
        recycler_take(&device->driver->worker->recycler, verbs_exposure_size(count));
    if (!opened)
        return NULL;
    *opened = (struct verbs_exposure){.count = count, .layout = layout};
    if (layout == LAYOUT_EXACT)
        plan_exact(exposure, opened->spans);
    else
        memcpy(opened->spans, covering, count * sizeof(covering[0]));
    return opened;
}

const struct span *verbs_span_of(const struct verbs_exposure *opened, uint32_t segment)
{
    const struct segment *wanted = &opened->owner->segments[segment];
    const struct span *span = opened->spans;

    if (opened->layout != LAYOUT_EXACT) {
        while (!span_fits((uintptr_t)wanted->address - (uintptr_t)span->address,
                          segment_span(wanted), span->size))
            span++;
        return span;
    }
    for (uint32_t count = opened->count; count > 1; count -= count / 2) {
        if (span[count / 2].first_segment <= segment)
            span += count / 2;
    }
    return span;
}
