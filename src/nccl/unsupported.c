/* What Gyre lacks: the device API, one-sided operations with signals, and encryption. Clients link
 * to these even where they do not call them, and ncclCommQueryProperties warns them off. */
#include "nccl/group.h"

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config)
{
    if (config && !IS_INITIALIZED(config, mode))
        return fail_invalid(__func__, "start the config from NCCL_ENCRYPTION_CONFIG_INITIALIZER");
    if (!config || config->mode == NCCL_ENCRYPTION_MODE_NONE)
        return ncclSuccess;
    if (config->mode != NCCL_ENCRYPTION_MODE_PSK)
        return fail_invalid(__func__, "mode %d is unknown", config->mode);
    return fail(ncclInvalidUsage, __func__,
                "Gyre has no encryption: ranks prove a key, but their data travels as it is");
}

/* Plain arithmetic, which cannot refuse: a slot holds 8 bytes. */
int ncclLLA2ACalcSlots(int elements, int element_bytes)
{
    return (int)(elements * ((element_bytes + INT64_C(7)) / 8));
}

#define DEFINE_DEVICE_API(name, ...)                                                               \
    ncclResult_t name(__VA_ARGS__)                                                                 \
    {                                                                                              \
        return fail(ncclInvalidUsage, __func__,                                                    \
                    "Gyre does not have NCCL's device API; run this program on NVIDIA's library"); \
    }
/* Like any bad operation, it keeps its group from starting. */
#define DEFINE_ONE_SIDED(name, ...)                                                                \
    ncclResult_t name(__VA_ARGS__)                                                                 \
    {                                                                                              \
        return group_note(                                                                         \
            fail(ncclInvalidUsage, __func__,                                                       \
                 "Gyre does not have NCCL's one-sided operations; use ncclSend and ncclRecv"));    \
    }

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
DEVICE_API_FUNCTIONS(DEFINE_DEVICE_API)
ONE_SIDED_FUNCTIONS(DEFINE_ONE_SIDED)
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
