/* Settings as people write them. */
#include "base/error.h"

#include <quiesce/system.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define HOUR_NS (3600 * QS_SECOND)

struct unit {
    uint64_t scale;
    const char *names[8];
};

/* Each table ends with a scale of zero. The empty name is for a number that stands alone. */
static const struct unit size_units[] = {
    {1, {"B", "", "byte", "bytes"}},
    {KIB, {"KiB", "Ki", "K", "KB"}},
    {MIB, {"MiB", "Mi", "M", "MB"}},
    {GIB, {"GiB", "Gi", "G", "GB"}},
    {KIB * GIB, {"TiB", "Ti", "T", "TB"}},
    {MIB * GIB, {"PiB", "Pi", "P", "PB"}},
    {0},
};
static const struct unit time_units[] = {
    {1, {"ns", "nsec", "nanosecond", "nanoseconds"}},
    /* The micro sign and the Greek letter look the same. */
    {QS_US, {"us", "\xC2\xB5s", "\xCE\xBCs", "usec", "microsecond", "microseconds"}},
    {QS_MS, {"ms", "msec", "millisecond", "milliseconds"}},
    {QS_SECOND, {"s", "", "sec", "secs", "second", "seconds"}},
    {60 * QS_SECOND, {"min", "m", "mins", "minute", "minutes"}},
    {HOUR_NS, {"h", "hr", "hrs", "hour", "hours"}},
    {24 * HOUR_NS, {"d", "day", "days"}},
    {168 * HOUR_NS, {"w", "week", "weeks"}},
    {0},
};

/* A number and its unit, such as the "1.5h" of "1.5h 10m". */
struct term {
    uint64_t value;
    uint64_t scale;
    bool has_unit;
};

static uint64_t scale_named(const struct unit *unit, const char *name, size_t length)
{
    for (; unit->scale; unit++) {
        for (const char *const *known = unit->names; *known; known++) {
            if (strlen(*known) == length && strncasecmp(*known, name, length) == 0)
                return unit->scale;
        }
    }
    return 0;
}

/* Multiplies the digits after a point by the scale, to the nearest whole number. */
static uint64_t scale_fraction(const char *digits, size_t count, uint64_t scale)
{
    uint64_t halves = 0;

    while (count > 0)
        halves = (halves + 2 * scale * (uint64_t)(digits[--count] - '0')) / 10;
    return (halves + 1) / 2;
}

/* Returns where the next term starts, or NULL if this one is wrong. */
static const char *read_term(const struct unit *units, const char *text, struct term *term)
{
    size_t whole_digits = strspn(text, DIGITS);
    const char *fraction = text + whole_digits + (text[whole_digits] == '.');
    size_t fraction_digits = strspn(fraction, DIGITS);
    const char *name = fraction + fraction_digits + strspn(fraction + fraction_digits, BLANKS);
    size_t name_length = strcspn(name, DIGITS BLANKS ".");
    uint64_t whole = 0;

    term->scale = scale_named(units, name, name_length);
    term->has_unit = name_length > 0;
    if (whole_digits + fraction_digits == 0 || term->scale == 0)
        return NULL;
    for (size_t i = 0; i < whole_digits; i++) {
        if (whole > INT64_MAX / 10)
            return NULL;
        whole = whole * 10 + (uint64_t)(text[i] - '0');
    }
    if (whole > INT64_MAX / term->scale)
        return NULL;
    term->value = whole * term->scale + scale_fraction(fraction, fraction_digits, term->scale);
    /* "1.5" bytes has most likely lost its unit, and a result of zero often means a default. */
    if (strspn(fraction, "0") < fraction_digits && (term->scale == 1 || term->value == 0))
        return NULL;
    return name + name_length + strspn(name + name_length, BLANKS);
}

/* In a sum every term has a unit, smaller than the one before: "1h30" could mean two things. */
static bool read_quantity(const struct unit *units, const char *text, uint64_t *value)
{
    struct term term;
    const char *rest = read_term(units, text + strspn(text, BLANKS), &term);
    uint64_t sum = rest ? term.value : 0;

    while (rest && *rest) {
        const struct term before = term;
        rest = read_term(units, rest, &term);
        if (!rest || units != time_units || !before.has_unit || !term.has_unit ||
            term.scale >= before.scale)
            return false;
        sum = add_saturating(sum, term.value);
    }
    if (!rest || sum > INT64_MAX)
        return false;
    *value = sum;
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
    return parse(time_units, "a time such as 250ms, 5s or 1m30s", text, time_ns);
}

qs_status qs_size_parse(const char *text, uint64_t *size)
{
    return parse(size_units, "a size such as 4096, 64K or 1.5MiB", text, size);
}
