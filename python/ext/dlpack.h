/* The layouts and numbers of DLPack 1.x, as far as the extension uses them. */
#pragma once

#include <stdint.h>

enum {
    DLPACK_MAJOR = 1,
    DLPACK_MINOR = 1,
    DLPACK_READ_ONLY = 1,
    DLPACK_COPIED = 2
};

enum dlpack_device {
    DLPACK_CPU = 1,
    DLPACK_CUDA = 2,
    DLPACK_CUDA_HOST = 3,
    DLPACK_CUDA_MANAGED = 13
};

enum dlpack_code {
    DLPACK_INT = 0,
    DLPACK_UINT = 1,
    DLPACK_FLOAT = 2,
    DLPACK_OPAQUE = 3,
    DLPACK_BFLOAT = 4,
    DLPACK_COMPLEX = 5,
    DLPACK_BOOL = 6,
    DLPACK_FLOAT8_E4M3FN = 10,
    DLPACK_FLOAT8_E5M2 = 12
};

struct dlpack_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL if contiguous */
    uint64_t byte_offset;
};

#define DLPACK_LEGACY_CAPSULE "dltensor"
struct dlpack_legacy {
    struct dlpack_tensor tensor;
    void *owner;
    void (*deleter)(struct dlpack_legacy *self);
};

#define DLPACK_CAPSULE "dltensor_versioned"
struct dlpack_managed {
    uint32_t major, minor;
    void *owner;
    void (*deleter)(struct dlpack_managed *self);
    uint64_t flags;
    struct dlpack_tensor tensor;
};

/* A type's __dlpack_c_exchange_api__. The functions return 0, or set an exception. */
#define DLPACK_EXCHANGE_CAPSULE "dlpack_exchange_api"
struct dlpack_exchange {
    uint32_t major, minor;
    const struct dlpack_exchange *older;
    void *allocate;
    int (*export_managed)(void *object, struct dlpack_managed **managed);
    void *import_managed;
    int (*export_view)(void *object, struct dlpack_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
};
