/* The table of settings, and the way between a setting's text and its field in a config. Any
 * thread, on a config that no other is writing. */
#pragma once

#include "config/config.h"
#include "config/parse.h"

enum setting_type {
    TYPE_INTEGER,  /* int */
    TYPE_CHOICE,   /* an enum */
    TYPE_SWITCH,   /* bool */
    TYPE_DURATION, /* uint64_t */
    TYPE_SIZE,     /* size_t */
    TYPE_TEXT,     /* this and the rest: char[CONFIG_TEXT_BYTES] */
    TYPE_ADDRESS,
    TYPE_SECRET /* never shown */
};

struct setting {
    const char *name;
    const char *variable;
    size_t offset, bytes; /* in struct config */
    enum setting_type type;
    const char *initial; /* the default as a person would type it; NULL for "not set" */
    uint64_t least;
    uint64_t most;
    const struct choice *choices;
    const char *help;
};

extern const struct setting setting_table[SETTING_COUNT];

/* `name` is in any case, with or without "GYRE_". The first gives SETTING_COUNT if none has it. */
enum setting_id setting_find(struct span name);
enum setting_id setting_nearest(struct span name);

/* Gives every setting its default. */
void setting_reset_all(struct config *config);

/* Parses and stores the trimmed `value`; an empty one changes nothing. `origin` is static text. */
gyre_status setting_assign(struct config *config, enum setting_id id, struct span value,
                           const char *origin, struct error *error);

/* The same for a weaker source, which may be meant for someone else: it fills only a default, and a
 * bad value is a warning. */
void setting_offer(struct config *config, enum setting_id id, struct span value,
                   const char *origin);

bool setting_equal(const struct config *a, const struct config *b, enum setting_id id);

struct setting_text {
    char text[CONFIG_TEXT_BYTES];
};

/* For people: "10s", "(not set)", "(hidden)"; "auto, shm or tcp"; "GYRE_LOOP", "the defaults". */
struct setting_text setting_show(const struct config *config, enum setting_id id);
struct setting_text setting_accepts(enum setting_id id);
const char *setting_origin(const struct config *config, enum setting_id id);
