#include "config/parse.h"

#include "base/clock.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>

#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)

/* clang-format off */
const struct choice parse_switches[] = {
    {"on", 1},  {"true", 1},  {"yes", 1}, {"1", 1},
    {"off", 0}, {"false", 0}, {"no", 0},  {"0", 0},
    {NULL, 0}};

/* Largest first, for `show`. */
static const struct choice time_units[] = {
    {"h", HOUR},     {"hr", HOUR},     {"hour", HOUR},     {"hours", HOUR},
    {"min", MINUTE}, {"m", MINUTE},    {"mins", MINUTE},   {"minute", MINUTE}, {"minutes", MINUTE},
    {"s", SECOND},   {"sec", SECOND},  {"secs", SECOND},   {"second", SECOND}, {"seconds", SECOND},
    {"ms", MILLISECOND}, {"msec", MILLISECOND},
    {"us", MICROSECOND}, {"usec", MICROSECOND}, {"\u00b5s", MICROSECOND}, {"\u03bcs", MICROSECOND},
    {"ns", 1},
    {NULL, 0}};

static const struct choice size_units[] = {
    {"TiB", TIB}, {"TB", TIB}, {"Ti", TIB}, {"T", TIB},
    {"GiB", GIB}, {"GB", GIB}, {"Gi", GIB}, {"G", GIB},
    {"MiB", MIB}, {"MB", MIB}, {"Mi", MIB}, {"M", MIB},
    {"KiB", KIB}, {"KB", KIB}, {"Ki", KIB}, {"K", KIB},
    {"B", 1},     {"bytes", 1}, {"", 1},
    {NULL, 0}};
/* clang-format on */

/* "1.5 s" in its three parts. */
struct quantity {
    struct span whole;
    struct span fraction;
    struct span unit;
};

static bool split_quantity(struct span text, struct quantity *quantity)
{
    text = span_trim(text);
    quantity->whole = span_take(&text, DIGITS);
    quantity->fraction = span_skip(&text, ".") ? span_take(&text, DIGITS) : span_of(NULL);
    span_take(&text, SPACES);
    quantity->unit = text;
    return quantity->whole.length + quantity->fraction.length > 0;
}

static bool read_digits(struct span digits, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < digits.length; i++) {
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, digits.start[i] - '0', value))
            return false;
    }
    return true;
}

static enum parse_result scale(const struct quantity *quantity, uint64_t unit, uint64_t *value)
{
    /* Horner's rule from the last digit: `part` stays below `unit`, so it cannot overflow. */
    uint64_t part = 0;
    for (size_t i = quantity->fraction.length; i-- > 0;) {
        part += (uint64_t)(quantity->fraction.start[i] - '0') * unit;
        if (part % 10 != 0)
            return PARSE_INEXACT;
        part /= 10;
    }
    uint64_t total;
    if (!read_digits(quantity->whole, &total) || __builtin_mul_overflow(total, unit, &total) ||
        __builtin_add_overflow(total, part, &total))
        return PARSE_RANGE;
    *value = total;
    return PARSE_OK;
}

static bool find_word(struct span text, const struct choice *choices, uint64_t *value)
{
    for (; choices->word; choices++) {
        if (span_is(text, choices->word)) {
            *value = choices->value;
            return true;
        }
    }
    return false;
}

enum parse_result parse_choice(struct span text, const struct choice *choices, uint64_t *value)
{
    return find_word(span_trim(text), choices, value) ? PARSE_OK : PARSE_MALFORMED;
}

enum parse_result parse_integer(struct span text, uint64_t *value)
{
    text = span_trim(text);
    struct quantity quantity = {.whole = span_take(&text, DIGITS)};
    if (quantity.whole.length == 0 || text.length > 0)
        return PARSE_MALFORMED;
    return scale(&quantity, 1, value);
}

enum parse_result parse_duration(struct span text, uint64_t *nanoseconds)
{
    static const struct choice endless[] = {{"none", NEVER}, {"forever", NEVER},  {"never", NEVER},
                                            {"off", NEVER},  {"infinite", NEVER}, {NULL, 0}};
    if (parse_choice(text, endless, nanoseconds) == PARSE_OK)
        return PARSE_OK;

    struct quantity quantity;
    uint64_t unit = 1;
    if (!split_quantity(text, &quantity))
        return PARSE_MALFORMED;
    bool bare = quantity.unit.length == 0;
    if (!bare && !find_word(quantity.unit, time_units, &unit))
        return PARSE_MALFORMED;

    uint64_t value = 0;
    enum parse_result result = scale(&quantity, unit, &value);
    if (bare && (result != PARSE_OK || value != 0))
        return PARSE_NO_UNIT;
    if (value == NEVER)
        return PARSE_RANGE;
    if (result == PARSE_OK)
        *nanoseconds = value;
    return result;
}

enum parse_result parse_size(struct span text, uint64_t *bytes)
{
    struct quantity quantity;
    uint64_t unit;
    if (!split_quantity(text, &quantity) || !find_word(quantity.unit, size_units, &unit))
        return PARSE_MALFORMED;
    return scale(&quantity, unit, bytes);
}

bool parse_is_address(struct span text)
{
    bool bracketed = span_skip(&text, "[");
    struct span host = span_take(&text, bracketed ? LETTERS DIGITS "._-:%" : LETTERS DIGITS "._-");
    if (host.length == 0 || !span_skip(&text, bracketed ? "]:" : ":"))
        return false;
    uint64_t port;
    return read_digits(span_take(&text, DIGITS), &port) && text.length == 0 && port >= 1 &&
           port <= UINT16_MAX;
}

static struct phrase show(uint64_t value, const struct choice *unit)
{
    while (value % unit->value != 0)
        unit++;
    return phrase_of("%" PRIu64 "%s", value / unit->value, value ? unit->word : "");
}

struct phrase parse_show_duration(uint64_t nanoseconds)
{
    return nanoseconds == NEVER ? (struct phrase){"none"} : show(nanoseconds, time_units);
}

struct phrase parse_show_size(uint64_t bytes)
{
    return show(bytes, size_units);
}
