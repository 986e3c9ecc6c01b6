/* The settings string: "name=value name = 'a value' name=5 s". For the thread that loads the
 * config. */
#pragma once

#include "config/config.h"

/* Assigns each pair in turn. `text` may be NULL. After a failure some may have been assigned. */
gyre_status pairs_apply(struct config *config, const char *text, struct error *error);
