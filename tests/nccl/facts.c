/* Compiled twice: with NVIDIA's headers, and with ours. */
#include "nccl/facts.h"

#ifdef OURS
#include "gyre.h"
#include "nccl/types.h"
#define FACTS our_facts
#define SAME(theirs, ours)                                                                         \
    {                                                                                              \
#theirs, (long long)(ours)                                                                 \
    }
#else
#include "nccl/nvidia.h"

#undef ncclResetDebugInit   /* which the header hides */
#include "nccl/functions.h" /* the compiler compares each with NCCL's declaration */

#include <stddef.h>
#define FACTS nccl_facts
#define SAME(theirs, ours)                                                                         \
    {                                                                                              \
#theirs, (long long)(theirs)                                                               \
    }
#endif

#define VALUE(expression) SAME(expression, expression)
#define FIELD(type, name) VALUE(offsetof(type, name)), VALUE(sizeof(__typeof__(((type *)0)->name)))
#define HEAD(type) FIELD(type, size), FIELD(type, magic), FIELD(type, version)
#define PROPERTY(name) FIELD(ncclCommProperties_t, name)

/* clang-format off */
const struct fact FACTS[] = {
    VALUE(NCCL_VERSION_CODE), VALUE(NCCL_CONFIG_UNDEF_INT), VALUE(NCCL_SPLIT_NOCOLOR),
    SAME(NCCL_SPLIT_NOCOLOR, GYRE_NO_COLOR),
    VALUE(NCCL_SHRINK_DEFAULT), VALUE(NCCL_SHRINK_ABORT), VALUE(NCCL_REVOKE_DEFAULT),

    VALUE(sizeof(ncclUniqueId)), VALUE(_Alignof(ncclUniqueId)), VALUE(sizeof(ncclResult_t)),
    VALUE(sizeof(ncclDataType_t)), VALUE(sizeof(ncclRedOp_t)), VALUE(sizeof(ncclScalarResidence_t)),
    VALUE(sizeof(ncclCommMemStat_t)), VALUE(sizeof(ncclCftTeamMode_t)), VALUE(sizeof(ncclCftLeId)),
    VALUE(sizeof(ncclMultimemHandle_t)), VALUE(sizeof(ncclTeam_t)),
    FIELD(ncclTeam_t, nRanks), FIELD(ncclTeam_t, rank), FIELD(ncclTeam_t, stride),

    HEAD(ncclConfig_t), FIELD(ncclConfig_t, blocking), FIELD(ncclConfig_t, commName),

    VALUE(sizeof(ncclCollConfig_t)), HEAD(ncclCollConfig_t), FIELD(ncclCollConfig_t, algSelection),
    FIELD(ncclCollConfig_t, forceAlgSelection), FIELD(ncclCollConfig_t, launchCompletionEvent),

    VALUE(sizeof(ncclEncryptionConfig_t)), HEAD(ncclEncryptionConfig_t),
    FIELD(ncclEncryptionConfig_t, mode),
    VALUE(NCCL_ENCRYPTION_MODE_NONE), VALUE(NCCL_ENCRYPTION_MODE_PSK),

    VALUE(sizeof(ncclCommProperties_t)), HEAD(ncclCommProperties_t), PROPERTY(rank),
    PROPERTY(nRanks), PROPERTY(cudaDev), PROPERTY(nvmlDev), PROPERTY(deviceApiSupport),
    PROPERTY(multimemSupport), PROPERTY(ginType), PROPERTY(nLsaTeams), PROPERTY(hostRmaSupport),
    PROPERTY(railedGinType), PROPERTY(commHash), PROPERTY(ginMinStride),
    PROPERTY(ginConnectionType), PROPERTY(ginSupport), PROPERTY(devCommRuntimeVersionSize),
    PROPERTY(cftSupport), PROPERTY(cftMulticastSupport), PROPERTY(cftCountedSupport),

    VALUE(NCCL_API_MAGIC), VALUE(NCCL_SUSPEND_MEM), VALUE(ncclStatGpuMemSuspend),
    VALUE(ncclStatGpuMemSuspended), VALUE(ncclStatGpuMemPersist), VALUE(ncclStatGpuMemTotal),

    VALUE(ncclSuccess), VALUE(ncclUnhandledCudaError), VALUE(ncclSystemError),
    VALUE(ncclInternalError), VALUE(ncclInvalidArgument), VALUE(ncclInvalidUsage),
    VALUE(ncclRemoteError), VALUE(ncclInProgress), VALUE(ncclTimeout), VALUE(ncclNumResults),
    VALUE(ncclScalarDevice), VALUE(ncclScalarHostImmediate),

    SAME(ncclSum, GYRE_SUM), SAME(ncclProd, GYRE_PROD), SAME(ncclMax, GYRE_MAX),
    SAME(ncclMin, GYRE_MIN), SAME(ncclAvg, GYRE_AVG), VALUE(ncclNumOps), VALUE(ncclMaxRedOp),

    SAME(ncclInt8, GYRE_I8), SAME(ncclUint8, GYRE_U8), SAME(ncclInt32, GYRE_I32),
    SAME(ncclUint32, GYRE_U32), SAME(ncclInt64, GYRE_I64), SAME(ncclUint64, GYRE_U64),
    SAME(ncclFloat16, GYRE_F16), SAME(ncclFloat32, GYRE_F32), SAME(ncclFloat64, GYRE_F64),
    SAME(ncclBfloat16, GYRE_BF16), SAME(ncclFloat8e4m3, GYRE_F8E4M3),
    SAME(ncclFloat8e5m2, GYRE_F8E5M2), VALUE(ncclNumTypes),
    {0}};
/* clang-format on */
