#include "common/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <quiesce/types.h>
#include <stdio.h>
#include <strings.h>

struct unit {
    uint64_t scale;
    const char *names[4]; /**< The first is the one that is printed. */
};

/* Each table is in rising order and ends with a scale of zero. */
static const struct unit count_units[] = {{1, {""}}, {0}};
static const struct unit size_units[] = {
    {1, {"B", ""}},
    {KIB, {"KiB", "K", "KB"}},
    {MIB, {"MiB", "M", "MB"}},
    {GIB, {"GiB", "G", "GB"}},
    {TIB, {"TiB", "T", "TB"}},
    {0},
};
static const struct unit time_units[] = {
    {1, {"ns"}},
    {QS_US, {"us"}},
    {QS_MS, {"ms"}},
    {QS_SECOND, {"s", ""}},
    {60 * QS_SECOND, {"min", "m"}},
    {3600 * QS_SECOND, {"h"}},
    {0},
};
static const struct unit *const units_of[] = {
    [QUANTITY_COUNT] = count_units,
    [QUANTITY_SIZE] = size_units,
    [QUANTITY_TIME] = time_units,
};

static uint64_t scale_named(const struct unit *unit, const char *name)
{
    for (; unit->scale; unit++) {
        for (const char *const *known = unit->names; *known; known++) {
            if (strcasecmp(*known, name) == 0) {
                return unit->scale;
            }
        }
    }
    return 0;
}

/** Appends the digits at @p text to @p number. Returns their end, or NULL for none or too many. */
static const char *read_digits(const char *text, uint64_t *number)
{
    const char *start = text;

    for (; isdigit((unsigned char)*text); text++) {
        if (*number > INT64_MAX / 10) {
            return NULL;
        }
        *number = *number * 10 + (uint64_t)(*text - '0');
    }
    return text == start ? NULL : text;
}

bool parse_quantity(enum quantity quantity, const char *text, uint64_t *value)
{
    uint64_t number = 0;
    const char *point = read_digits(text, &number);
    bool has_fraction = point && *point == '.' && quantity != QUANTITY_COUNT;
    const char *end = has_fraction ? read_digits(point + 1, &number) : point;

    if (!end) {
        return false;
    }
    uint64_t scale = scale_named(units_of[quantity], end + (*end == ' '));
    if (!scale || number > INT64_MAX / scale) {
        return false;
    }
    number *= scale;
    for (const char *digit = point + 1; digit < end; digit++) {
        if (number % 10) {
            return false;
        }
        number /= 10;
    }
    *value = number;
    return true;
}

struct amount format_quantity(enum quantity quantity, uint64_t value)
{
    const struct unit *unit = units_of[quantity];
    struct amount amount;

    while (unit[1].scale && unit[1].scale <= value) {
        unit++;
    }
    const char *name = unit->names[0];
    if (value % unit->scale == 0) {
        (void)snprintf(amount.text, sizeof amount.text, "%" PRIu64 "%s%s", value / unit->scale,
                       *name ? " " : "", name);
    } else {
        (void)snprintf(amount.text, sizeof amount.text, "%.1f %s",
                       (double)value / (double)unit->scale, name);
    }
    return amount;
}

struct amount format_size(uint64_t bytes)
{
    return format_quantity(QUANTITY_SIZE, bytes);
}

struct amount format_time(uint64_t time_ns)
{
    return format_quantity(QUANTITY_TIME, time_ns);
}

double per_second(double amount, uint64_t time_ns)
{
    return time_ns ? amount * (double)QS_SECOND / (double)time_ns : 0;
}
