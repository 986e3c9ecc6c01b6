/* Every operation, where only some of its blocks can run at once. */
#pragma once

#include "support/rank.h"

/* A job's variant. On the emulator, the job's environment must stand in for either. */
enum {
    GREEN_STREAM,   /* of 16 multiprocessors */
    BESIDE_A_KERNEL /* that holds all but 16 */
};

void crowded_run(const struct rank *self);
