#include "cli/facts.h"

#include "cli/common/device.h"
#include "cli/common/json.h"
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

void facts_write_json(FILE *out, const gyre_fact *fact, struct subject subject)
{
    struct json json = json_start(out);
    json_text(&json, "topic", fact->topic);
    if (subject.rank >= 0)
        json_int(&json, "rank", subject.rank);
    if (subject.peer >= 0) {
        json_int(&json, "peer", subject.peer);
        json_text(&json, "memory", memory_name(subject.memory == GYRE_GPU));
    }
    json_text(&json, "name", fact->name);
    json_text(&json, "value", fact->value);
    json_text(&json, "reason", fact->reason);
    json_text(&json, "remedy", fact->remedy);
    json_finish(&json);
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
