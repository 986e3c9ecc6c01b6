/* Gives the programs that this process starts Gyre's libnccl.so.2 in place of NVIDIA's. Main
 * thread. */
#pragma once

/* Changes the environment, so the process has one thread. Ends it if the library is missing. */
void preload_nccl(void);

/* The path of that library, or of a file that comes with it, for the caller to free; or NULL. */
char *preload_find(const char *name);
