#include "base/fork.h"

#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

/* The linker defines these for a section whose name is an identifier. */
extern char section_start[] __asm__("__start_gyre_reset_at_fork")
    __attribute__((visibility("hidden")));
extern char section_end[] __asm__("__stop_gyre_reset_at_fork")
    __attribute__((visibility("hidden")));

static char initial_values[8192];
static size_t section_bytes;
static RESET_AT_FORK bool is_child; /* also keeps the section from being empty */

static void reset(void)
{
    memcpy(section_start, initial_values, section_bytes);
    is_child = true;
}

/* Before the constructors of a program that links statically, which may call Gyre. */
__attribute__((constructor(101))) static void prepare_for_forks(void)
{
    section_bytes = (uintptr_t)section_end - (uintptr_t)section_start;
    assert(section_bytes <= sizeof initial_values);
    memcpy(initial_values, section_start, section_bytes);
    pthread_atfork(NULL, NULL, reset);
}

bool fork_is_child(void)
{
    return is_child;
}
