#include "config/setting.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

enum {
    ROW_BYTES = 1024
};

/* The page's next line that starts with a setting and its variable; "" at the end. */
static void next_row(FILE *page, char *row)
{
    while (fgets(row, ROW_BYTES, page)) {
        if (strstr(row, "` | `GYRE_"))
            return;
    }
    row[0] = '\0';
}

Test(settings_page, the_page_lists_exactly_the_table)
{
    struct config defaults;
    setting_reset_all(&defaults);
    FILE *page = fopen(SETTINGS_PAGE, "re");
    cr_assert_not_null(page);

    char row[ROW_BYTES];
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        const struct setting *setting = &setting_table[id];
        char expected[ROW_BYTES];
        (void)snprintf(expected, sizeof expected, "| `%s` | `%s` | %s | %s | %s |\n", setting->name,
                       setting->variable, setting_show(&defaults, id).text,
                       setting_accepts(id).text, setting->help);
        next_row(page, row);
        cr_expect_str_eq(row, expected, "docs/settings.md needs this row:\n%s", expected);
    }
    next_row(page, row);
    cr_expect_str_eq(row, "", "docs/settings.md has a row too many:\n%s", row);
    (void)fclose(page);
}
