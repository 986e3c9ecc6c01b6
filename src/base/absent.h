/* For the one file that stands in for a folder whose library the build lacks. It defines the
 * folder's functions by name alone. */
#pragma once

static inline void never_called(void)
{
    __builtin_trap();
}

static inline void does_nothing(void)
{
}

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wattribute-alias"
#endif
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define ABSENT(name) __typeof__(name) name __attribute__((alias("never_called")))
#define NOTHING_TO_DO(name) __typeof__(name) name __attribute__((alias("does_nothing")))
/* NOLINTEND(bugprone-macro-parentheses) */
