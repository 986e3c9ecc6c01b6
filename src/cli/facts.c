#include "cli/facts.h"

#include "base/utf8.h"
#include "cli/common/say.h"

#include <stdbool.h>
#include <string.h>

enum {
    TOPIC_WIDTH = 10,
    NAME_WIDTH = 19,
    PATH_WIDTH = 6,
    VALUE_WIDTH = 18
};

void facts_write_text(FILE *out, const gyre_fact *fact)
{
    bool is_path = strcmp(fact->topic, "path") == 0;
    int indent =
        is_path ? fprintf(out, "  %-*s ", PATH_WIDTH, fact->name)
                : fprintf(out, "  %-*s %-*s ", TOPIC_WIDTH, fact->topic, NAME_WIDTH, fact->name);
    if (!fact->reason[0])
        (void)fprintf(out, "%s\n", fact->value);
    else if (is_path)
        (void)fprintf(out, "%s: %s\n", fact->value, fact->reason);
    else
        (void)fprintf(out, "%-*s (%s)\n", VALUE_WIDTH, fact->value, fact->reason);
    if (fact->remedy[0])
        (void)fprintf(out, "%*sremedy: %s\n", indent, "", fact->remedy);
}

/* Settings and interface names may hold any byte. */
static void write_field(FILE *out, const char *before, const char *name, const char *value)
{
    (void)fprintf(out, "%s\"%s\": \"", before, name);
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        size_t length = utf8_length((const char *)at);
        if (length > 1) {
            (void)fwrite(at, length, 1, out);
            at += length - 1;
        } else if (length == 0) {
            (void)fputs("\\ufffd", out);
        } else if (*at < ' ' || *at > '~') {
            (void)fprintf(out, "\\u%04x", *at);
        } else {
            (void)fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
        }
    }
    (void)fputc('"', out);
}

void facts_write_json(FILE *out, const gyre_fact *fact, struct subject subject)
{
    write_field(out, "{", "topic", fact->topic);
    if (subject.rank >= 0)
        (void)fprintf(out, ", \"rank\": %d", subject.rank);
    if (subject.peer >= 0) {
        (void)fprintf(out, ", \"peer\": %d", subject.peer);
        write_field(out, ", ", "memory", subject.memory == GYRE_GPU ? "gpu" : "host");
    }
    write_field(out, ", ", "name", fact->name);
    write_field(out, ", ", "value", fact->value);
    write_field(out, ", ", "reason", fact->reason);
    write_field(out, ", ", "remedy", fact->remedy);
    (void)fputs("}\n", out);
}

void text_open(struct text *text)
{
    *text = (struct text){0};
    text->file = open_memstream(&text->bytes, &text->length);
    if (!text->file)
        say_fatal("out of memory");
}

void text_close(struct text *text)
{
    if (ferror(text->file) || fclose(text->file) != 0)
        say_fatal("out of memory");
    text->file = NULL;
}
