/* A call's arguments: matching them to the stub's parameters, and reading them as C values. */
#pragma once

#include "errors.h"

enum parameter {
#define ROW(name) ARG_##name,
    PARAMETERS(ROW)
#undef ROW
    PARAMETER_COUNT
};

struct signature {
    const char *name;
    int required, positional, count;
    unsigned char parameters[16];
};

/* Borrowed. One that was not given, or is None, is NULL. */
struct arguments {
    PyObject *of[PARAMETER_COUNT];
};

bool arguments_set_up(void);
const char *parameter_name(enum parameter which);

bool arguments_match(struct arguments *given, const struct signature *signature, FAST_PARAMETERS);
bool arguments_match_tuple(struct arguments *given, const struct signature *signature,
                           PyObject *positional, PyObject *named);

/* Declares `given` in a function that has FAST_PARAMETERS, and returns NULL if they do not fit. */
#define MATCH_ARGUMENTS(function)                                                                  \
    static const struct signature signature = SIGNATURE_##function;                                \
    struct arguments given;                                                                        \
    if (!arguments_match(&given, &signature, FAST_ARGUMENTS))                                      \
    return NULL

/* For a parameter that cannot be None. */
bool argument_needed(const struct arguments *given, enum parameter which);

/* These leave the output alone if the argument is NULL. */
bool argument_int(const struct arguments *given, enum parameter which, int *value);
bool argument_u64(const struct arguments *given, enum parameter which, uint64_t *value);
bool argument_double(const struct arguments *given, enum parameter which, double *value);
bool argument_flag(const struct arguments *given, enum parameter which, bool *value);
bool argument_text(const struct arguments *given, enum parameter which, const char **text);
/* Seconds, as ticks that are rounded up; GYRE_FOREVER for infinity. */
bool argument_time(const struct arguments *given, enum parameter which, double per_second,
                   uint64_t *ticks);
/* Seconds, for a field of gyre.h in which 0 would mean the default. */
bool argument_milliseconds(const struct arguments *given, enum parameter which, uint64_t *value);
/* The index of a string in `choices`, which ends with NULL. */
bool argument_choice(const struct arguments *given, enum parameter which,
                     const char *const *choices, int *index);
/* A bytes object of exactly `size`, such as an id. */
bool argument_bytes(const struct arguments *given, enum parameter which, size_t size,
                    const void **bytes);

/* An integer from 0 to `most`. */
bool read_unsigned(PyObject *object, enum parameter which, uint64_t most, uint64_t *value);
/* A sequence of those, in a block for PyMem_Free. */
size_t *read_sizes(PyObject *sequence, enum parameter which, uint64_t most, size_t *count);
