/* The input's first line is a settings string, and the others are the environment. */
#include "target.h"

#include "config/setting.h"

#include <string.h>

enum {
    MOST_LINES = 16
};

/* Each line has a block of its own, so that a read beyond its end shows. */
static void split_lines(const char *text, size_t size, char **lines)
{
    const char *end = text + size;
    for (size_t i = 0; i < MOST_LINES && text < end; i++) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        lines[i] = strndup(text, (size_t)((newline ? newline : end) - text));
        text = newline ? newline + 1 : end;
    }
}

/* Whatever a number is shown as reads back as that number, which is therefore in range too. */
static void check_round_trip(const struct config *config, enum setting_id id)
{
    struct setting_text shown = setting_show(config, id);
    if (setting_table[id].type >= TYPE_TEXT || !config->origins[id])
        return;
    struct config copy;
    struct error error;
    setting_reset_all(&copy);
    REQUIRE(setting_assign(&copy, id, span_of(shown.text), "the fuzzer", &error) == GYRE_OK);
    REQUIRE(setting_equal(config, &copy, id));
}

static void check_accepted(const struct config *config, const char *settings)
{
    struct error error;
    REQUIRE(config_check(config, settings, &error) == GYRE_OK);
    REQUIRE(config->size == CONFIG_UNSET || config->rank < config->size);
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        check_round_trip(config, id);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *lines[MOST_LINES + 1];
    const struct config *config = NULL;
    struct error error;
    split_lines((const char *)data, size, lines);
    if (config_load(lines + 1, lines[0], &config, &error) == GYRE_OK)
        check_accepted(config, lines[0]);
    else
        REQUIRE(error.status == GYRE_ERR_INVALID && error.text[0] && !config);
    config_free(config);
    for (size_t i = 0; i < MOST_LINES; i++) {
        free(lines[i]);
        lines[i] = NULL;
    }
    return 0;
}
