#include "base/clock.h"
#include "base/util.h"
#include "config/parse.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    UNTOUCHED = 77
};

typedef enum parse_result parser(struct span text, uint64_t *value);

static void expect_value(parser *parse, const char *text, uint64_t expected)
{
    uint64_t value = UNTOUCHED;
    cr_expect_eq(parse(span_of(text), &value), PARSE_OK, "%s", text);
    cr_expect_eq(value, expected, "%s gave %" PRIu64, text, value);
}

static void expect_refusal(parser *parse, const char *text, enum parse_result expected)
{
    uint64_t value = UNTOUCHED;
    cr_expect_eq(parse(span_of(text), &value), expected, "%s", text);
    cr_expect_eq(value, UNTOUCHED, "%s", text);
}

Test(parse, durations_are_read_as_people_type_them)
{
    expect_value(parse_duration, " 5s \r", 5000000000);
    expect_value(parse_duration, "\"5 S\"", 5000000000);
    expect_value(parse_duration, "500ms", 500000000);
    expect_value(parse_duration, "1.5s", 1500000000);
    expect_value(parse_duration, ".25 min", 15000000000);
    expect_value(parse_duration, "2h", 7200000000000);
    expect_value(parse_duration, "200\u00b5s", 200000);
    expect_value(parse_duration, "1.000000001000000000000000000000s", 1000000001);
    expect_value(parse_duration, "0", 0);
    expect_value(parse_duration, "None", NEVER);
    expect_value(parse_duration, "'forever'", NEVER);
}

Test(parse, a_duration_other_than_zero_needs_a_unit)
{
    expect_refusal(parse_duration, "5", PARSE_NO_UNIT);
    expect_refusal(parse_duration, "0.5", PARSE_NO_UNIT);
}

Test(parse, every_size_unit_is_a_power_of_1024)
{
    const char *const spellings[] = {"4194304", "4096k", "4M", "4m", "4Mi", "4MiB", "4 MB"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        expect_value(parse_size, spellings[i], 4194304);
    expect_value(parse_size, "1.5G", 1610612736);
}

Test(parse, nothing_overflows_or_is_rounded)
{
    expect_value(parse_integer, "18446744073709551615", UINT64_MAX);
    expect_refusal(parse_integer, "18446744073709551616", PARSE_RANGE);
    expect_refusal(parse_size, "16777216T", PARSE_RANGE);
    expect_refusal(parse_duration, "18446744073.709551616s", PARSE_RANGE);
    expect_refusal(parse_duration, "18446744073709551615ns", PARSE_RANGE); /* would be NEVER */
    expect_refusal(parse_duration, "1.5ns", PARSE_INEXACT);
    expect_refusal(parse_size, "0.3K", PARSE_INEXACT);
}

Test(parse, malformed_numbers_are_refused)
{
    const char *const texts[] = {"",    ".",    "s",      "M",   "-1", "-1s", "1,5s",
                                 "1e3", "0x10", "1.2.3s", "4 4", "5q", "\"5", "5s5"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        expect_refusal(parse_integer, texts[i], PARSE_MALFORMED);
        expect_refusal(parse_duration, texts[i], PARSE_MALFORMED);
        expect_refusal(parse_size, texts[i], PARSE_MALFORMED);
    }
}

Test(parse, fractions_agree_with_plain_arithmetic)
{
    for (unsigned thousandths = 0; thousandths < 3000; thousandths += 37) {
        char text[32];
        (void)snprintf(text, sizeof text, "%u.%03umin", thousandths / 1000, thousandths % 1000);
        expect_value(parse_duration, text, thousandths * UINT64_C(60000000));
    }
}

Test(parse, what_is_shown_reads_back_the_same)
{
    cr_expect_str_eq(parse_show_duration(90 * SECOND).text, "90s");
    cr_expect_str_eq(parse_show_size(1536 * KIB).text, "1536KiB");
    for (uint64_t value = 1; value < UINT64_MAX / 30; value *= 30) {
        expect_value(parse_duration, parse_show_duration(value).text, value);
        expect_value(parse_size, parse_show_size(value).text, value);
    }
}

Test(parse, an_address_needs_a_host_and_a_port)
{
    const char *const good[] = {"a:1", "node-0.svc:65535", "[::1]:80", "[fe80::1%eth0]:80"};
    const char *const bad[] = {"",       "a",     "a:",    ":80",     "a:0",   "a:65536",
                               "::1:80", "[::1]", "[]:80", "[::1:80", "a b:1", "tcp://a:1"};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        cr_expect(parse_is_address(span_of(good[i])), "%s", good[i]);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_expect_not(parse_is_address(span_of(bad[i])), "%s", bad[i]);
}
