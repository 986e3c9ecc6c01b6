#include "config/setting.h"

#include "base/clock.h"
#include "base/util.h"

#include <stdio.h>
#include <string.h>

enum {
    QUOTED_BYTES = 64 /* of a bad value, so that the advice after it always fits */
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a field takes a number's low bytes");

/* A value's spellings stay together, its name first. */
/* clang-format off */
static const struct choice loops[] = {
    {"auto", LOOP_AUTO},
    {"uring", LOOP_URING}, {"io_uring", LOOP_URING}, {"io-uring", LOOP_URING},
    {"epoll", LOOP_EPOLL},
    {NULL, 0}};

static const struct choice transports[] = {
    {"auto", TRANSPORT_AUTO}, {"shm", TRANSPORT_SHM}, {"tcp", TRANSPORT_TCP},
    {"rdma", TRANSPORT_RDMA}, {NULL, 0}};

static const struct choice levels[] = {
    {"off", LOG_OFF}, {"none", LOG_OFF},
    {"error", LOG_ERROR},
    {"warn", LOG_WARN}, {"warning", LOG_WARN},
    {"info", LOG_INFO},
    {"debug", LOG_DEBUG},
    {NULL, 0}};

/* clang-format on */

#define ROW(ID, declared, field, ...)                                                              \
    {#field, "GYRE_" #ID, offsetof(struct config, field), sizeof(declared), __VA_ARGS__},
const struct setting setting_table[SETTING_COUNT] = {SETTING_TABLE(ROW)};

/* ---- Names ----------------------------------------------------------------------------------- */

enum setting_id setting_find(struct span name)
{
    span_skip(&name, "GYRE_");
    enum setting_id id = 0;
    while (id < SETTING_COUNT && !span_is(name, setting_table[id].name))
        id++;
    return id;
}

/* Whether `name` is `word` cut short, or with words added: "live", "LOG_LEVEL", "WORLD_SIZE". */
static bool overlaps(struct span name, const char *word)
{
    char typed[QUOTED_BYTES];
    (void)snprintf(typed, sizeof typed, "%.*s", SPAN_ARGUMENTS(name));
    return span_contains(name, word) || span_contains(span_of(word), typed);
}

enum setting_id setting_nearest(struct span name)
{
    span_skip(&name, "GYRE_");
    enum setting_id nearest = 0;
    size_t best = SIZE_MAX;
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        /* An overlap ranks between two slips and three. */
        size_t score = 2 * span_distance(name, setting_table[id].name);
        if (overlaps(name, setting_table[id].name))
            score = least(score, 5);
        if (score < best) {
            best = score;
            nearest = id;
        }
    }
    return nearest;
}

/* ---- Fields ---------------------------------------------------------------------------------- */

static bool holds_text(const struct setting *setting)
{
    return setting->type >= TYPE_TEXT;
}

static const void *field_of(const struct config *config, const struct setting *setting)
{
    return (const char *)config + setting->offset;
}

/* An int that is negative comes back only by a cast to int. */
static uint64_t load_number(const struct config *config, const struct setting *setting)
{
    uint64_t number = 0;
    memcpy(&number, field_of(config, setting), setting->bytes);
    return number;
}

static void store_number(struct config *config, const struct setting *setting, uint64_t number)
{
    memcpy((char *)config + setting->offset, &number, setting->bytes);
}

bool setting_equal(const struct config *a, const struct config *b, enum setting_id id)
{
    const struct setting *setting = &setting_table[id];
    if (holds_text(setting))
        return strcmp(field_of(a, setting), field_of(b, setting)) == 0;
    return load_number(a, setting) == load_number(b, setting);
}

/* ---- From text ------------------------------------------------------------------------------- */

static enum parse_result read_number(struct config *config, const struct setting *setting,
                                     struct span value)
{
    uint64_t number = 0;
    enum parse_result result;
    if (setting->choices)
        result = parse_choice(value, setting->choices, &number);
    else if (setting->type == TYPE_DURATION)
        result = parse_duration(value, &number);
    else if (setting->type == TYPE_SIZE)
        result = parse_size(value, &number);
    else
        result = parse_integer(value, &number);

    if (result != PARSE_OK)
        return result;
    if (!setting->choices && (number < setting->least || number > setting->most))
        return PARSE_RANGE;
    store_number(config, setting, number);
    return PARSE_OK;
}

static enum parse_result read_text(struct config *config, const struct setting *setting,
                                   struct span value)
{
    if (value.length >= CONFIG_TEXT_BYTES)
        return PARSE_RANGE;
    if (setting->type == TYPE_ADDRESS && !parse_is_address(value))
        return PARSE_MALFORMED;
    (void)snprintf((char *)config + setting->offset, CONFIG_TEXT_BYTES, "%.*s",
                   SPAN_ARGUMENTS(value));
    return PARSE_OK;
}

static PRINTF_LIKE(2, 3) void append(struct setting_text *to, const char *format, ...)
{
    char more[sizeof to->text];
    FORMAT_INTO(more, format);
    size_t used = strlen(to->text);
    (void)snprintf(to->text + used, sizeof to->text - used, "%s", more);
}

static struct setting_text complaint(const struct setting *setting, struct span value,
                                     enum parse_result result)
{
    /* What follows a stray "=" may be the key, run together with this value. */
    struct span rest = value;
    struct span quoted = span_take_until(&rest, "=\r\n");
    quoted.length = least(quoted.length, QUOTED_BYTES);

    struct setting_text text = {""};
    if (holds_text(setting) && result == PARSE_RANGE) {
        append(&text, "the value is too long");
        return text;
    }
    append(&text, "\"%.*s%s\" ", SPAN_ARGUMENTS(quoted), quoted.length < value.length ? "..." : "");
    if (result == PARSE_NO_UNIT)
        append(&text, "needs a unit, as in %.*ss or %.*sms", SPAN_ARGUMENTS(quoted),
               SPAN_ARGUMENTS(quoted));
    else if (result == PARSE_INEXACT)
        append(&text, "is not a whole number of %s",
               setting->type == TYPE_SIZE ? "bytes" : "nanoseconds");
    else
        append(&text, "is %s", result == PARSE_RANGE ? "out of range" : "not understood");
    return text;
}

gyre_status setting_assign(struct config *config, enum setting_id id, struct span value,
                           const char *origin, struct error *error)
{
    const struct setting *setting = &setting_table[id];
    if (value.length == 0)
        return GYRE_OK;
    enum parse_result result = holds_text(setting) ? read_text(config, setting, value)
                                                   : read_number(config, setting, value);
    if (result != PARSE_OK)
        return error_set(error, GYRE_ERR_INVALID, "bad %s in %s: %s; it accepts %s", setting->name,
                         origin, complaint(setting, value, result).text, setting_accepts(id).text);
    config->origins[id] = origin;
    return GYRE_OK;
}

void setting_offer(struct config *config, enum setting_id id, struct span value, const char *origin)
{
    struct error error;
    if (!config->origins[id] && setting_assign(config, id, value, origin, &error) != GYRE_OK)
        log_write(LOG_WARN, "ignoring a %s", error.text);
}

void setting_reset_all(struct config *config)
{
    *config = (struct config){0};
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        const struct setting *setting = &setting_table[id];
        if (setting->initial)
            read_number(config, setting, span_of(setting->initial));
        else if (!holds_text(setting))
            store_number(config, setting, (uint64_t)CONFIG_UNSET);
    }
}

/* ---- To text --------------------------------------------------------------------------------- */

static void append_number(struct setting_text *text, const struct setting *setting, uint64_t number)
{
    if (setting->choices) {
        const struct choice *choice = setting->choices;
        while (choice[1].word && choice->value != number)
            choice++;
        append(text, "%s", choice->word);
    } else if (setting->type == TYPE_DURATION) {
        append(text, "%s", parse_show_duration(number).text);
    } else if (setting->type == TYPE_SIZE) {
        append(text, "%s", parse_show_size(number).text);
    } else {
        append(text, "%d", (int)number);
    }
}

static void append_choices(struct setting_text *text, const struct choice *choices)
{
    const struct choice *last = choices;
    while (last[1].word)
        last++;
    append(text, "%s", choices->word);
    for (const struct choice *choice = choices + 1; choice <= last; choice++) {
        if (choice->value != choice[-1].value)
            append(text, "%s%s", choice->value == last->value ? " or " : ", ", choice->word);
    }
}

struct setting_text setting_show(const struct config *config, enum setting_id id)
{
    const struct setting *setting = &setting_table[id];
    struct setting_text text = {""};
    if (!setting->initial && !config->origins[id])
        append(&text, "(not set)");
    else if (setting->type == TYPE_SECRET)
        append(&text, "(hidden)");
    else if (holds_text(setting))
        append(&text, "%s", (const char *)field_of(config, setting));
    else
        append_number(&text, setting, load_number(config, setting));
    return text;
}

struct setting_text setting_accepts(enum setting_id id)
{
    const struct setting *setting = &setting_table[id];
    struct setting_text text = {""};
    if (setting->choices) {
        append_choices(&text, setting->choices);
    } else if (setting->type == TYPE_ADDRESS) {
        append(&text, "host:port or [IPv6]:port");
    } else if (holds_text(setting)) {
        append(&text, "text of up to %d bytes", CONFIG_TEXT_BYTES - 1);
    } else {
        append_number(&text, setting, setting->least);
        append(&text, setting->most == NEVER ? " or more, or " : " to ");
        append_number(&text, setting, setting->most);
    }
    return text;
}

const char *setting_origin(const struct config *config, enum setting_id id)
{
    return config->origins[id] ? config->origins[id] : "the defaults";
}
