/* Settings as people write them. */
#include "base/error.h"

#include <quiesce/system.h>
#include <strings.h>

struct unit {
    uint64_t scale;
    const char *names[4];
};

/* Each table ends with a scale of zero. */
static const struct unit size_units[] = {
    {1, {"B", ""}},
    {KIB, {"KiB", "K", "KB"}},
    {MIB, {"MiB", "M", "MB"}},
    {GIB, {"GiB", "G", "GB"}},
    {1024 * GIB, {"TiB", "T", "TB"}},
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

static uint64_t scale_named(const struct unit *unit, const char *name)
{
    for (; unit->scale; unit++) {
        for (const char *const *known = unit->names; *known; known++) {
            if (strcasecmp(*known, name) == 0)
                return unit->scale;
        }
    }
    return 0;
}

/* Appends the digits at `text` to *number. Returns their end, or NULL for none or too many. */
static const char *read_digits(const char *text, uint64_t *number)
{
    const char *start = text;

    for (; *text >= '0' && *text <= '9'; text++) {
        if (*number > INT64_MAX / 10)
            return NULL;
        *number = *number * 10 + (uint64_t)(*text - '0');
    }
    return text == start ? NULL : text;
}

static bool read_quantity(const struct unit *units, const char *text, uint64_t *value)
{
    uint64_t number = 0;
    const char *point = read_digits(text, &number);
    const char *end = point && *point == '.' ? read_digits(point + 1, &number) : point;

    if (!end)
        return false;
    uint64_t scale = scale_named(units, end + (*end == ' '));
    if (!scale || number > INT64_MAX / scale)
        return false;
    number *= scale;
    for (const char *digit = point + 1; digit < end; digit++) {
        if (number % 10)
            return false;
        number /= 10;
    }
    *value = number;
    return true;
}

static qs_status parse(const struct unit *units, const char *expected, const char *text,
                       uint64_t *value)
{
    if (!text || !value)
        return fail_null(text ? "the place for the number" : "the text");
    return read_quantity(units, text, value)
               ? QS_OK
               : FAIL(QS_INVALID, "cannot read '%.100s'; give %s", text, expected);
}

qs_status qs_time_parse(const char *text, uint64_t *time_ns)
{
    return parse(time_units, "a time such as 250ms or 5s", text, time_ns);
}

qs_status qs_size_parse(const char *text, uint64_t *size)
{
    return parse(size_units, "a size such as 4096, 64K or 1MiB", text, size);
}
