/* NCCL's parameters: those that have a counterpart among Gyre's settings, with the values that are
 * in force, whatever set them. Any other key is unknown, as no value of it would be true. */
#include "nccl/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum parameter_type {
    TEXT,
    NUMBER,     /* -1, or "AUTO", if it is not set */
    DISABLER,   /* 1 if the setting is off */
    DEBUG_LEVEL /* one of NCCL's */
};

struct ncclParamHandle {
    const char *setting;
    enum parameter_type type;
};

#define PARAMETERS(X)                                                                              \
    X("NCCL_COMM_ID", "address", TEXT)                                                             \
    X("NCCL_DEBUG", "log", DEBUG_LEVEL)                                                            \
    X("NCCL_HOSTID", "hostid", TEXT)                                                               \
    X("NCCL_IB_DISABLE", "rdma", DISABLER)                                                         \
    X("NCCL_IB_HCA", "rdma_device", TEXT)                                                          \
    X("NCCL_IB_TC", "rdma_traffic_class", NUMBER)                                                  \
    X("NCCL_P2P_DISABLE", "gpu_peer", DISABLER)                                                    \
    X("NCCL_SHM_DISABLE", "shm", DISABLER)                                                         \
    X("NCCL_SOCKET_IFNAME", "interface", TEXT)

#define KEY(key, setting, type) key,
#define ROW(key, setting, type) {setting, type},
static const char *all_keys[] = {PARAMETERS(KEY)};
static struct ncclParamHandle parameters[] = {PARAMETERS(ROW)};

enum {
    PARAMETER_COUNT = sizeof parameters / sizeof parameters[0]
};

struct value {
    char text[TEXT_BYTES];
    int32_t number; /* unless the parameter is text */
};

static struct value make_value(const char *text, int32_t number)
{
    struct value value = {.number = number};
    (void)snprintf(value.text, sizeof value.text, "%s", text);
    return value;
}

static struct value debug_level_of(const char *log)
{
    if (strcmp(log, "off") == 0)
        return make_value("NONE", 0);
    if (strcmp(log, "info") == 0)
        return make_value("INFO", 3);
    return strcmp(log, "debug") == 0 ? make_value("TRACE", 5) : make_value("WARN", 2);
}

static struct value convert(enum parameter_type type, const char *text, bool is_set)
{
    switch (type) {
    case TEXT:
        return make_value(is_set ? text : "", 0);
    case NUMBER:
        return is_set ? make_value(text, (int32_t)strtol(text, NULL, 10)) : make_value("AUTO", -1);
    case DISABLER:
        return strcmp(text, "off") == 0 ? make_value("1", 1) : make_value("0", 0);
    default:
        return debug_level_of(text);
    }
}

static ncclResult_t read_value(const char *function, ncclParamHandle_t handle, const void *place,
                               struct value *value)
{
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)parameters;
    if (!place)
        return fail_null(function, "the place for the answer");
    if (offset >= sizeof parameters || offset % sizeof parameters[0] != 0)
        return fail_invalid(function, "the handle is not from ncclParamBind");
    ncclResult_t result = runtime_hold(function);
    if (result != ncclSuccess)
        return result;
    const char *text = "", *source = "";
    result = translate(function, gyre_setting(handle->setting, &text, &source));
    *value = convert(handle->type, text, source[0]);
    runtime_drop();
    return result;
}

static ncclResult_t find(const char *function, const char *key, ncclParamHandle_t *handle)
{
    if (!key || !handle)
        return fail_null(function, key ? "the place for the handle" : "key");
    for (size_t i = 0; i < PARAMETER_COUNT; i++) {
        if (strcmp(all_keys[i], key) == 0) {
            *handle = &parameters[i];
            return ncclSuccess;
        }
    }
    return fail_invalid(function, "Gyre has nothing that answers to \"%.64s\"", key);
}

ncclResult_t ncclParamBind(ncclParamHandle_t *handle, const char *key)
{
    return find(__func__, key, handle);
}

static ncclResult_t read_number(const char *function, ncclParamHandle_t handle, const void *place,
                                int64_t least, int64_t most, int32_t *number)
{
    struct value value;
    ncclResult_t result = read_value(function, handle, place, &value);
    if (result != ncclSuccess)
        return result;
    if (handle->type == TEXT || value.number < least || value.number > most)
        return fail_invalid(function, "%s is \"%s\", which is not of this type",
                            all_keys[handle - parameters], value.text);
    *number = value.number;
    return ncclSuccess;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` declares */
#define DEFINE_GETTER(name, type, least, most)                                                     \
    ncclResult_t name(ncclParamHandle_t handle, type *value)                                       \
    {                                                                                              \
        int32_t number = 0;                                                                        \
        ncclResult_t result = read_number(__func__, handle, value, least, most, &number);          \
        if (result == ncclSuccess)                                                                 \
            *value = (type)number;                                                                 \
        return result;                                                                             \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_GETTER(ncclParamGetI8, int8_t, INT8_MIN, INT8_MAX)
DEFINE_GETTER(ncclParamGetI16, int16_t, INT16_MIN, INT16_MAX)
DEFINE_GETTER(ncclParamGetI32, int32_t, INT32_MIN, INT32_MAX)
DEFINE_GETTER(ncclParamGetI64, int64_t, INT64_MIN, INT64_MAX)
DEFINE_GETTER(ncclParamGetU8, uint8_t, 0, UINT8_MAX)
DEFINE_GETTER(ncclParamGetU16, uint16_t, 0, UINT16_MAX)
DEFINE_GETTER(ncclParamGetU32, uint32_t, 0, UINT32_MAX)
DEFINE_GETTER(ncclParamGetU64, uint64_t, 0, INT64_MAX)

ncclResult_t ncclParamGetStr(ncclParamHandle_t handle, const char **value)
{
    static _Thread_local struct value kept;

    ncclResult_t result = read_value(__func__, handle, (const void *)value, &kept);
    if (result == ncclSuccess)
        *value = kept.text;
    return result;
}

/* Text with its terminator, or a 32-bit number. If that does not fit, `*bytes` says what would. */
ncclResult_t ncclParamGet(ncclParamHandle_t handle, void *value, int room, int *bytes)
{
    struct value found;
    ncclResult_t result = bytes ? read_value(__func__, handle, value, &found)
                                : fail_null(__func__, "the place for the length");
    if (result != ncclSuccess)
        return result;
    bool is_text = handle->type == TEXT;
    *bytes = (int)(is_text ? strlen(found.text) + 1 : sizeof found.number);
    if (*bytes > room)
        return fail_invalid(__func__, "the value has %d bytes, not %d", *bytes, room);
    memcpy(value, is_text ? (const void *)found.text : &found.number, (size_t)*bytes);
    return ncclSuccess;
}

ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *length)
{
    static _Thread_local struct value kept;

    if (!value || !length)
        return fail_null(__func__, "the place for the answer");
    ncclParamHandle_t handle = NULL;
    ncclResult_t result = find(__func__, key, &handle);
    if (result == ncclSuccess)
        result = read_value(__func__, handle, (const void *)value, &kept);
    *value = result == ncclSuccess ? kept.text : NULL;
    *length = result == ncclSuccess ? (int)strlen(kept.text) : 0;
    return result;
}

ncclResult_t ncclParamGetAllParameterKeys(const char ***keys, int *count)
{
    if (!keys || !count)
        return fail_null(__func__, "the place for the answer");
    *keys = all_keys;
    *count = PARAMETER_COUNT;
    return ncclSuccess;
}

/* It was asked for, so it shows at any level of the log; and Gyre leaves stdout to the program. */
void ncclParamDumpAll(void)
{
    if (runtime_hold(__func__) != ncclSuccess)
        return;
    for (size_t i = 0; i < PARAMETER_COUNT; i++) {
        struct value value;
        if (read_value(__func__, &parameters[i], &value, &value) == ncclSuccess)
            (void)fprintf(stderr, "%s=%s (Gyre's setting \"%s\")\n", all_keys[i], value.text,
                          parameters[i].setting);
    }
    runtime_drop();
}
