/* Element types, by DLPack's codes, the buffer protocol's formats, and their names. */
#pragma once

#include "dlpack.h"
#include "errors.h"

/* An element is `parts` of Gyre's `type`: two for a complex number, and its bytes for a type that
 * Gyre can move but not reduce. */
struct dtype {
    const char *name;
    const char *format; /* NULL if the buffer protocol has none */
    enum dlpack_code code;
    gyre_dtype type;
    size_t size, parts;
};

struct dtype dtype_from_dlpack(const struct dlpack_tensor *tensor);
struct dtype dtype_from_format(const char *format, size_t size);
struct dtype dtype_opaque(size_t size);

/* A name, or a type of PyTorch's, NumPy's or CuPy's. */
bool dtype_from_object(PyObject *object, struct dtype *dtype);

/* Bytes serve too, as NumPy has no FP8. */
static inline bool dtype_holds_fp8(const struct dtype *dtype)
{
    return dtype->size == 1 && (dtype->type == GYRE_F8E4M3 || dtype->type == GYRE_U8);
}

static inline bool dtype_equal(const struct dtype *one, const struct dtype *other)
{
    return one->code == other->code && one->size == other->size;
}
