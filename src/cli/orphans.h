/* Ends the processes that ranks leave behind, such as a wrapper script's program. Main thread. */
#pragma once

#include <stdint.h>

/* From now on, a descendant whose parent ends becomes this process's child. */
void orphans_adopt(void);

/* Sends SIGTERM to all children that came since then, and SIGKILL after `grace`, until none is
 * left. SIGCHLD must be blocked. */
void orphans_end(uint64_t grace);
