#include "cache/report.h"

#include "common/output.h"
#include "common/units.h"

#include <stdio.h>
#include <string.h>

static uint64_t value_of(const qs_figure *figure, const qs_cache_stats *stats)
{
    uint64_t value = 0;

    memcpy(&value, (const char *)stats + figure->offset, sizeof value);
    return value;
}

void add_cache_stats(qs_cache_stats *sums, const qs_cache_stats *stats)
{
    const qs_figure *figure = NULL;

    for (unsigned index = 0; (figure = qs_cache_figure(index)) != NULL; index++) {
        uint64_t sum = value_of(figure, sums) + value_of(figure, stats);

        memcpy((char *)sums + figure->offset, &sum, sizeof sum);
    }
}

bool print_cache_stats(const qs_cache_stats *stats, bool as_json)
{
    cJSON *object = as_json ? cJSON_CreateObject() : NULL;
    const qs_figure *figure = NULL;

    for (unsigned index = 0; (figure = qs_cache_figure(index)) != NULL; index++) {
        enum quantity quantity = strstr(figure->name, "bytes") ? QUANTITY_SIZE : QUANTITY_COUNT;

        if (as_json) {
            cJSON_AddNumberToObject(object, figure->name, (double)value_of(figure, stats));
        } else {
            printf("%-18s %12s  %s\n", figure->name,
                   format_quantity(quantity, value_of(figure, stats)).text, figure->help);
        }
    }
    return !as_json || print_json(object);
}
