/* The buffer protocol, which the limited API has only from Python 3.11. Python 3.10 has the layout
 * that 3.11 made stable, and its PyType_GetSlot and PyType_FromSpec take the two slots. So the
 * extension calls the slots, and needs no symbol from outside the stable ABI of 3.10. */
#pragma once

#include "extension.h"

enum {
    SLOT_GET_BUFFER = 1,
    SLOT_RELEASE_BUFFER = 2
};

enum {
    VIEW_FORMAT = 0x4,
    VIEW_SHAPE = 0x8,
    VIEW_STRIDES = 0x18
};

/* Py_buffer. */
struct view {
    void *data;
    PyObject *owner;
    Py_ssize_t bytes, item_size;
    int read_only, ndim;
    const char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
};

typedef int (*get_buffer_slot)(PyObject *object, struct view *view, int flags);
typedef void (*release_buffer_slot)(PyObject *object, struct view *view);
