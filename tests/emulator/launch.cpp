/* Modules and kernel launches. The kernels are compiled into this library and found by name. A
 * grid's blocks start in order, as soon as there is room. */
#include "block.h"
#include "gpu/abi/kernel_args.h"
#include "model.h"

#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <string>

using Entry = const Kernel *;

struct CUfunc_st {
    Entry entry;
    unsigned long long context_id;
};

struct CUmod_st {
    unsigned long long context_id;
    std::map<std::string, CUfunc_st> functions;
    std::map<std::string, void *> variables;
};

/* ---- The threads that run blocks ---- */

struct Grid {
    Entry entry;
    const void *arguments;
    unsigned blocks, first, end; /* of which these run */
    unsigned per_cluster;
    CUcontext context;
    const Links *links;
    unsigned running;
    std::vector<Cluster> clusters;
};

struct Runner {
    Grid *grid; /* null while it is idle */
    unsigned block;
    std::condition_variable called;
};

/* It grows to the most blocks that ever ran at once. */
struct Pool {
    std::mutex mutex;
    std::deque<Runner> runners;
    std::vector<Runner *> idle;
    unsigned running;
    std::condition_variable block_ended;
};

static Pool &pool()
{
    static Pool &pool = *new Pool();
    return pool;
}

static void run_block(Grid &grid, unsigned block)
{
    blockIdx.x = block;
    gridDim.x = grid.blocks;
    cluster = grid.clusters.empty() ? nullptr : &grid.clusters[block / grid.clusters[0].blocks];
    has_trapped = false;
    links = grid.links;
    grid.entry->run(grid.arguments);
    if (has_trapped)
        grid.context->fault = CUDA_ERROR_LAUNCH_FAILED;
    if (cluster && __atomic_load_n(&cluster->cluster_slots[block % cluster->blocks].awaited,
                                   __ATOMIC_RELAXED)) {
        (void)fputs("a block ended while others could write to its shared memory\n", stderr);
        abort();
    }
}

static void end_block(Grid &grid)
{
    grid.running--;
    pool().running--;
    if (grid.running == 0 || grid.end - grid.first > unsigned(world().knobs.resident) ||
        world().knobs.green)
        pool().block_ended.notify_all();
}

static void serve(Runner *runner)
{
    std::unique_lock<std::mutex> lock(pool().mutex);
    for (;;) {
        runner->called.wait(lock, [&] { return runner->grid != nullptr; });
        lock.unlock();
        run_block(*runner->grid, runner->block);
        lock.lock();
        end_block(*runner->grid);
        runner->grid = nullptr;
        pool().idle.push_back(runner);
    }
}

static Runner *take_runner()
{
    if (pool().idle.empty()) {
        Runner *runner = &pool().runners.emplace_back();
        driver_start_thread([runner] { serve(runner); });
        return runner;
    }
    Runner *runner = pool().idle.back();
    pool().idle.pop_back();
    return runner;
}

static bool has_room(const Grid &grid, unsigned blocks)
{
    const Knobs &knobs = world().knobs;
    return grid.running + blocks <= unsigned(knobs.resident) &&
           (!knobs.green || pool().running + blocks <= 2 * unsigned(knobs.green));
}

/* The stream's own thread runs the last block. */
static void run_grid(Grid grid)
{
    const unsigned together = grid.per_cluster ? grid.per_cluster : 1;
    if (grid.per_cluster)
        grid.clusters.assign(grid.blocks / together, {together, 0, {}});
    std::unique_lock<std::mutex> lock(pool().mutex);
    for (unsigned block = grid.first; block < grid.end; block++) {
        if (block % together == 0)
            pool().block_ended.wait(lock, [&] { return has_room(grid, together); });
        grid.running++;
        pool().running++;
        if (block + 1 == grid.end)
            break;
        Runner *runner = take_runner();
        runner->grid = &grid;
        runner->block = block;
        runner->called.notify_one();
    }
    lock.unlock();
    run_block(grid, grid.end - 1);
    lock.lock();
    end_block(grid);
    pool().block_ended.wait(lock, [&] { return grid.running == 0; });
}

/* ---- The driver's calls ---- */

static Table<CUmod_st> &modules()
{
    static auto &modules = *new Table<CUmod_st>();
    return modules;
}

/* Whatever a fat binary holds, the module has the kernels of this library. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    constexpr uint32_t FAT_BINARY = 0xBA55ED50;
    CUcontext context = nullptr;
    TRY(context_current(&context));
    if (!image || memcmp(image, &FAT_BINARY, sizeof FAT_BINARY) != 0)
        return CUDA_ERROR_INVALID_IMAGE;
    *module = modules().add().get();
    (*module)->context_id = context->id;
    return CUDA_SUCCESS;
}

static void *look_up(const char *name)
{
    static void *const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return dlsym(self, name);
}

/* The library has only the variable's size. */
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_current(&context));
    const auto *size = static_cast<const size_t *>(look_up(name));
    if (!modules().get(module) || !size)
        return size ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_NOT_FOUND;
    void *&variable = module->variables[name];
    if (!variable && posix_memalign(&variable, PAGE_BYTES, *size) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = as_address(variable);
    world().ranges[*address] = {*size, Memory::MODULE, context};
    if (bytes)
        *bytes = *size;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER();
    if (!modules().get(module))
        return CUDA_ERROR_INVALID_HANDLE;
    auto entry = static_cast<Entry>(look_up(name));
    if (!entry)
        return CUDA_ERROR_NOT_FOUND;
    *function = &(module->functions[name] = {entry, module->context_id});
    return CUDA_SUCCESS;
}

static CUresult read_cluster_size(const CUlaunchConfig &how, unsigned *blocks)
{
    for (unsigned i = 0; i < how.numAttrs; i++) {
        if (how.attrs[i].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            continue;
        *blocks = how.attrs[i].value.clusterDim.x;
        if (*blocks == 0 || *blocks > unsigned(world().knobs.clusters) ||
            how.gridDimX % *blocks != 0)
            return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    }
    return CUDA_SUCCESS;
}

/* A kernel always starts after the one before it has ended, which is allowed. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction function, void **parameters,
                          void **extra)
{
    ENTER();
    CUstream stream = how->hStream;
    const unsigned blocks = how->gridDimX;
    TRY(stream_resolve(&stream));
    if (!function || function->context_id != stream->context->id)
        return CUDA_ERROR_INVALID_HANDLE;
    if (blocks == 0 || how->blockDimX == 0 || how->blockDimX > 1024 || !parameters)
        return CUDA_ERROR_INVALID_VALUE;
    if (how->gridDimY != 1 || how->gridDimZ != 1 || how->blockDimY != 1 || how->blockDimZ != 1 ||
        how->sharedMemBytes != 0 || extra)
        return CUDA_ERROR_NOT_SUPPORTED;
    unsigned per_cluster = 0;
    TRY(read_cluster_size(*how, &per_cluster));
    Entry entry = function->entry;
    std::vector<gpu_route> arguments(entry->argument_bytes / sizeof(gpu_route) + 1);
    memcpy(arguments.data(), parameters[0], entry->argument_bytes);
    /* Not always, because it hides a window that is unmapped too soon. */
    for (int route = 0; SHARE_WINDOWS && route < entry->routes; route++) {
        if (arguments[route].window)
            arguments[route].window = alias_of(arguments[route].window);
    }
    if (SHARE_WINDOWS && entry->routes == 1) /* then it begins with a gpu_launch */
        reinterpret_cast<gpu_launch *>(arguments.data())->ll_buffers =
            gpu_ll_buffers_of(arguments.data());
    const unsigned first = entry->routes ? arguments[0].first_block : 0;
    const unsigned end =
        entry->routes ? std::min(first + arguments[0].block_count, blocks) : blocks;
    if (first >= end || (per_cluster && (first % per_cluster || end % per_cluster)))
        return CUDA_ERROR_INVALID_VALUE;
    CUcontext context = stream->context;
    std::shared_ptr<const Links> far = traffic_find_links(context);
    TRY(stream_submit(stream, fault_surround([=] {
                          run_grid({entry,
                                    arguments.data(),
                                    blocks,
                                    first,
                                    end,
                                    per_cluster,
                                    context,
                                    far.get(),
                                    0,
                                    {}});
                      })));
    if (world().knobs.launch_blocking && !capture_is_on(stream))
        stream_await(stream_mark(stream));
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    const CUlaunchConfig how{blocks,  grid_y,       grid_z, threads, block_y,
                             block_z, shared_bytes, stream, nullptr, 0};
    return cuLaunchKernelEx(&how, function, parameters, extra);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    if (!function || attribute != CU_FUNC_ATTRIBUTE_PTX_VERSION)
        return CUDA_ERROR_INVALID_VALUE;
    *value = world().knobs.clusters ? 90 : 80;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *blocks, CUfunction function,
                                            const CUlaunchConfig *how)
{
    if (!function || !how)
        return CUDA_ERROR_INVALID_VALUE;
    *blocks = world().knobs.clusters;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12040
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green)
{
    ENTER();
    TRY(stream_resolve(&stream));
    *green = world().knobs.green ? reinterpret_cast<CUgreenCtx>(stream->context) : nullptr;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx /*green*/, CUdevResource *resource,
                                  CUdevResourceType type)
{
    resource->type = type;
    resource->sm.smCount = unsigned(world().knobs.green);
    return type == CU_DEV_RESOURCE_TYPE_SM ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
#endif
