#include "config/pairs.h"

#include "base/util.h"
#include "config/setting.h"

#define ORIGIN "the settings string"
#define NAME_CHARACTERS LETTERS DIGITS "_-"
#define SEPARATORS SPACES ",;"

enum {
    QUOTED_NAME_BYTES = 64
};

/* Removes `name =` from the front of `*rest`. Sets `*name` even if no "=" follows. */
static bool take_name(struct span *rest, struct span *name)
{
    span_take(rest, SEPARATORS);
    *name = span_take(rest, NAME_CHARACTERS);
    span_take(rest, SPACES);
    return name->length > 0 && span_skip(rest, "=");
}

static bool starts_pair(struct span rest)
{
    struct span name;
    return take_name(&rest, &name);
}

static bool ends_value(struct span rest)
{
    span_take(&rest, SEPARATORS);
    return rest.length == 0 || starts_pair(rest);
}

/* Up to a space. A comma or semicolon may be part of a key, so it ends the word only before
 * another pair or the end. */
static void skip_word(struct span *rest)
{
    do
        span_take_until(rest, SEPARATORS);
    while (!ends_value(*rest) && span_take(rest, ",;").length > 0);
}

/* The "s" of "5 s". */
static void skip_detached_unit(struct span *rest)
{
    char last = rest->start[-1];
    if (last >= '0' && last <= '9' && !ends_value(*rest)) {
        span_take(rest, SPACES);
        skip_word(rest);
    }
}

/* Removes the value from the front of `*rest`. Fails if it opens a quote that it never closes. */
static bool take_value(struct span *rest, enum setting_type type, struct span *value)
{
    bool spaced = span_take(rest, SPACES).length > 0;
    const char *start = rest->start;
    const char *quote = rest->length > 0 && *start == '\'' ? "'" : "\"";
    if (span_skip(rest, quote)) {
        span_take_until(rest, quote);
        if (!span_skip(rest, quote))
            return false;
    } else if (!spaced || !starts_pair(*rest)) { /* else the value is empty: "key= rank=1" */
        skip_word(rest);
        if (type == TYPE_DURATION || type == TYPE_SIZE)
            skip_detached_unit(rest);
    }
    *value = span_trim((struct span){start, (size_t)(rest->start - start)});
    return true;
}

/* The text after a key may be the rest of that key, so it is never quoted. */
static gyre_status refuse_name(struct span name, bool has_value, bool after_key,
                               struct error *error)
{
    name.length = least(name.length, QUOTED_NAME_BYTES);
    const char *nearest = setting_table[setting_nearest(name)].name;
    if (after_key)
        return error_set(error, GYRE_ERR_INVALID,
                         "what follows the key in " ORIGIN " is no setting=value; did you mean "
                         "%s? A key with a space or \"=\" in it needs quotes",
                         nearest);
    if (has_value)
        return error_set(error, GYRE_ERR_INVALID,
                         "unknown setting \"%.*s\" in " ORIGIN "; did you mean %s?",
                         SPAN_ARGUMENTS(name), nearest);
    if (name.length == 0)
        return error_set(error, GYRE_ERR_INVALID,
                         "a name is missing in " ORIGIN "; write name=value name=value");
    return error_set(error, GYRE_ERR_INVALID,
                     "no \"=\" after \"%.*s\" in " ORIGIN "; write name=value name=value",
                     SPAN_ARGUMENTS(name));
}

gyre_status pairs_apply(struct config *config, const char *text, struct error *error)
{
    struct span rest = span_trim(span_of(text));
    bool after_key = false;
    for (span_take(&rest, SEPARATORS); rest.length > 0; span_take(&rest, SEPARATORS)) {
        struct span name;
        bool has_value = take_name(&rest, &name);
        enum setting_id id = setting_find(name);
        if (!has_value || id == SETTING_COUNT)
            return refuse_name(name, has_value, after_key, error);

        struct span value;
        if (!take_value(&rest, setting_table[id].type, &value))
            return error_set(error, GYRE_ERR_INVALID, "bad %s in " ORIGIN ": no closing quote",
                             setting_table[id].name);
        gyre_status status = setting_assign(config, id, value, ORIGIN, error);
        if (status != GYRE_OK)
            return status;
        after_key = id == SETTING_KEY;
    }
    return GYRE_OK;
}
