/* config_load on a made-up environment, with all that it says. */
#pragma once

#include "capture.h"
#include "config/config.h"

#include <criterion/criterion.h>
#include <string.h>

#define ENVIRONMENT(...) ((char *const[]){__VA_ARGS__, NULL})

#define expect_contains(text, part)                                                                \
    cr_expect(strstr(text, part) != NULL, "no \"%s\" in \"%s\"", part, text)

struct loaded {
    struct config config;
    struct captured log;
};

/* The test fails unless loading succeeds; succeeds without a word; fails with GYRE_ERR_INVALID. */
struct loaded load(char *const *environment, const char *settings);
struct config load_quietly(char *const *environment, const char *settings);
struct error load_error(char *const *environment, const char *settings);
