#include "bench/unfused.h"

#include "base/util.h"
#include "bench/unfused_arguments.h"
#include "cli/common/cuda.h"
#include "cli/common/say.h"

extern const char unfused_image[];

static void check(const char *function, CUresult result)
{
    if (result != CUDA_SUCCESS)
        say_fatal("%s failed: %s", function, libcuda_error_name(result));
}

#define CUDA(function, ...) check(#function, libcuda.function(__VA_ARGS__))

struct unfused unfused_load(void)
{
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    int code = 0, version = 0;
    CUDA(cuModuleLoadData, &module, unfused_image);
    CUDA(cuModuleGetFunction, &kernel, module, "add_and_normalise");
    CUDA(cuFuncGetAttribute, &code, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel);
    CUDA(cuDriverGetVersion, &version);
    /* Only such code waits for the kernel before it, and only such a driver can capture that. */
    return (struct unfused){kernel, code >= 90 && version >= 12030};
}

void unfused_launch(struct unfused unfused, void *stream, const struct call *call)
{
    struct unfused_arguments arguments = {.out = call->out,
                                          .residual = call->residual,
                                          .weight = call->weight,
                                          .new_residual = call->new_residual,
                                          .vectors = call->shape.width / UNFUSED_ELEMENTS,
                                          .epsilon = NORM_EPSILON};
    size_t threads = round_up(divide_up(arguments.vectors, UNFUSED_KEPT), 32);
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig how = {call->shape.rows,
                          1,
                          1,
                          least(threads, UNFUSED_THREADS),
                          1,
                          1,
                          .hStream = stream,
                          .attrs = &early,
                          .numAttrs = unfused.starts_early};
    CUDA(cuLaunchKernelEx, &how, unfused.kernel, (void *[]){&arguments}, NULL);
}
