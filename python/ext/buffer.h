/* The memory of a tensor, an array or bytes, by DLPack or the buffer protocol. */
#pragma once

#include "arguments.h"
#include "buffer_protocol.h"
#include "dtype.h"

enum {
    ON_HOST = -1
};

struct buffer {
    void *data;
    size_t bytes;
    struct dtype dtype;
    int device; /* or ON_HOST */
    bool read_only;
    size_t ndim, shape[2]; /* the first extents, or 1 */
    size_t row_bytes;      /* along the last axis */
    enum parameter which;

    /* What keeps the memory alive. A buffer may be moved by assignment. */
    PyObject *object;
    PyObject *owner; /* a DLPack capsule, or a PyTorch storage */
    struct dlpack_managed *managed;
    struct view view;
    struct buffer *blocks; /* for a list of buffers, which this one spans; from PyMem */
    size_t block_count;
};

/* A `lasting` buffer stays good even if the object is given other memory meanwhile. */
bool buffer_acquire(struct buffer *buffer, PyObject *object, enum parameter which, bool lasting);
void buffer_release(struct buffer *buffer);

/* Sets `*known`, and if so the stream that a GPU buffer's library is working on. */
bool buffer_current_stream(const struct buffer *buffer, void **stream, bool *known);

/* A stream as the stub's _Stream allows. */
bool stream_from_object(PyObject *object, void **stream);

static inline size_t buffer_elements(const struct buffer *buffer)
{
    return buffer->bytes / buffer->dtype.size;
}
