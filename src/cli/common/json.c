#include "cli/common/json.h"

#include "base/dtype.h"
#include "base/utf8.h"
#include "format/trace_format.h"

/* A trace has millions of short pieces, for which a call to fputs or fprintf costs the most. */
static void put(const char *text, FILE *out)
{
    for (; *text; text++)
        putc_unlocked(*text, out);
}

FILE *json_value(struct json *json, const char *name)
{
    if (json->needs_comma)
        putc_unlocked(',', json->out);
    if (json->needs_comma || json->spacing)
        put(json->spacing ? json->spacing : " ", json->out);
    *json = (struct json){.out = json->out, .needs_comma = true};
    if (name) {
        putc_unlocked('"', json->out);
        put(name, json->out);
        put("\": ", json->out);
    }
    return json->out;
}

void json_open(struct json *json, const char *name, char bracket)
{
    putc_unlocked(bracket, json_value(json, name));
    json->needs_comma = false;
}

void json_close(struct json *json, char bracket)
{
    if (json->spacing)
        put(json->spacing, json->out);
    putc_unlocked(bracket, json->out);
    *json = (struct json){.out = json->out, .needs_comma = true};
}

struct json json_start(FILE *out)
{
    putc_unlocked('{', out);
    return (struct json){.out = out};
}

void json_finish(struct json *json)
{
    json_close(json, '}');
    putc_unlocked('\n', json->out);
}

void json_text(struct json *json, const char *name, const char *text)
{
    FILE *out = json_value(json, name);
    putc_unlocked('"', out);
    for (size_t length = 0; *text; text += length ? length : 1) {
        length = *text & 0x80 ? utf8_length(text) : 1;
        if (*text == '"' || *text == '\\')
            putc_unlocked('\\', out);
        if (length == 0)
            put("\xef\xbf\xbd", out);
        else if (length > 1)
            fwrite_unlocked(text, length, 1, out);
        else if (*text < ' ' || *text > '~')
            (void)fprintf(out, "\\u%04x", *text);
        else
            putc_unlocked(*text, out);
    }
    putc_unlocked('"', out);
}

void json_bool(struct json *json, const char *name, bool value)
{
    put(value ? "true" : "false", json_value(json, name));
}

void json_uint(struct json *json, const char *name, uint64_t value)
{
    char digits[sizeof "18446744073709551615"] = "", *first = &digits[sizeof digits - 1];
    do
        *--first = (char)('0' + value % 10);
    while (value /= 10);
    put(first, json_value(json, name));
}

void json_operation_arguments(struct json *json, const struct trace_operation *op)
{
    if (trace_is_collective(op->kind)) {
        json_uint(json, "sequence", op->sequence);
    } else {
        json_int(json, "peer", op->peer);
        json_uint(json, "tag", op->tag);
    }
    if (trace_has_root(op->kind))
        json_int(json, "root", op->peer);
    if (trace_reduces(op->kind))
        json_text(json, "reduction", op_name(op->reduction));
}
