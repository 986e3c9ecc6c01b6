#include "rdma/copy_spy.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>

enum {
    LONGEST_HEAD = 1024
};

static atomic_size_t copied;

size_t copy_spy_bytes(void)
{
    return atomic_load(&copied);
}

static void *count_and_copy(void *to, const void *from, size_t bytes)
{
    void *(*volatile move)(void *, const void *, size_t) = memmove; /* or it would be memcpy */
    char name[16] = "";
    if (bytes > LONGEST_HEAD && prctl(PR_GET_NAME, name) == 0 && strcmp(name, "gyre") == 0)
        atomic_fetch_add(&copied, bytes);
    return move(to, from, bytes);
}

__attribute__((visibility("default"), alias("count_and_copy"))) void *
spied_memcpy(void *to, const void *from, size_t bytes) __asm__("memcpy");
