/* What a container's seccomp profile does, for one rank's process. */
#pragma once

#define ANY_ARGUMENT (-1)

/* From now on that system call fails with `code` if it has this first argument. Skips the test
 * where the kernel cannot do that. */
void sandbox_refuse(int call, int first_argument, int code);
