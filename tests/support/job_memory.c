#include "support/job_memory.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct job_memory *job_memory_map(int descriptor)
{
    void *job_memory =
        mmap(NULL, sizeof(struct job_memory), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return job_memory == MAP_FAILED ? NULL : job_memory;
}

void job_memory_sleep(struct job_memory *job_memory, unsigned changes_seen)
{
    syscall(SYS_futex, &job_memory->changes, FUTEX_WAIT, changes_seen, NULL, NULL, 0);
}

void job_memory_announce(struct job_memory *job_memory)
{
    job_memory->changes++;
    syscall(SYS_futex, &job_memory->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
