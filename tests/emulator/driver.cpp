/* Starting the driver: its knobs, its devices and its threads. */
#include "model.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>

static std::atomic<bool> usable;

World &world()
{
    static World &world = *new World(); /* never destroyed: streams may outlive exit's handlers */
    return world;
}

CUresult driver_admit()
{
    return usable ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

/* Our threads take none of the application's signals, but a kernel's fault is still reported. */
void driver_start_thread(Work body)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    std::thread(std::move(body)).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

static bool read_number(const char *name, int least, int most, int *knob)
{
    const char *text = getenv(name);
    if (!text)
        return true;
    char *end = nullptr;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most) {
        (void)fprintf(stderr, "%s is \"%s\", not a number from %d to %d\n", name, text, least,
                      most);
        return false;
    }
    *knob = int(number);
    return true;
}

static bool read_import(Import *knob)
{
    const char *text = getenv("EMULATOR_IMPORT");
    if (!text)
        return true;
    const std::pair<const char *, Import> lies[] = {{"fail", Import::FAIL},
                                                    {"private", Import::PRIVATE},
                                                    {"drop", Import::DROP},
                                                    {"corrupt", Import::CORRUPT},
                                                    {"unreadable", Import::UNREADABLE}};
    for (const auto &[name, lie] : lies) {
        if (strcmp(text, name) == 0) {
            *knob = lie;
            return true;
        }
    }
    (void)fprintf(stderr, "EMULATOR_IMPORT is \"%s\", which emulator.h does not list\n", text);
    return false;
}

static bool read_knobs(Knobs *knobs)
{
    return read_number("EMULATOR_DEVICES", 0, EMULATOR_MOST_DEVICES, &knobs->devices) &&
           read_number("EMULATOR_PROCESSORS", 1, 256, &knobs->processors) &&
           read_number("EMULATOR_RESIDENT", 1, 1024, &knobs->resident) &&
           read_number("EMULATOR_GREEN", 1, 256, &knobs->green) &&
           read_number("EMULATOR_CLUSTERS", 0, 8, &knobs->clusters) &&
           read_number("EMULATOR_PEER_ACCESS", 0, 1, &knobs->peer_access) &&
           read_number("EMULATOR_IMPORT_FROM", 0, knobs->devices - 1, &knobs->import_from) &&
           read_number("CUDA_LAUNCH_BLOCKING", 0, 1, &knobs->launch_blocking) &&
           read_number("EMULATOR_GPUDIRECT", 0, GPUDIRECT_WORKING, &knobs->gpudirect) &&
           read_number("EMULATOR_TRAFFIC", 0, 1, &knobs->counts_traffic) &&
           read_number("EMULATOR_NVLINK", 0, 1, &knobs->nvlink) &&
           read_number("EMULATOR_HOST_NUMA", 0, 1, &knobs->host_numa) &&
           read_import(&knobs->import);
}

static void add_device(int device)
{
    CUctx_st &context = world().contexts.emplace_back();
    context.ordinal = CUdevice(world().contexts.size() - 1);
    context.device = device;
}

/* As in CUDA, the list ends at the first entry that names no device. */
static void add_visible_devices(const char *list)
{
    for (char *end = nullptr;; list = end + (*end == ',')) {
        long device = strtol(list, &end, 10);
        if (end == list || device < 0 || device >= world().knobs.devices)
            return;
        add_device(int(device));
    }
}

static CUresult start()
{
    if (!read_knobs(&world().knobs))
        return CUDA_ERROR_INVALID_VALUE;
    if (const char *list = getenv("CUDA_VISIBLE_DEVICES")) {
        add_visible_devices(list);
    } else {
        for (int device = 0; device < world().knobs.devices; device++)
            add_device(device);
    }
    if (world().contexts.empty())
        return CUDA_ERROR_NO_DEVICE;
    pthread_atfork(nullptr, nullptr, [] { usable = false; });
    usable = true;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    if (flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    static const CUresult started = start();
    TRY(started);
    return driver_admit();
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(constant)                                                                             \
    case constant:                                                                                 \
        *name = #constant;                                                                         \
        return CUDA_SUCCESS
    switch (error) {
        NAME(CUDA_SUCCESS);
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_NOT_INITIALIZED);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_INVALID_DEVICE);
        NAME(CUDA_ERROR_INVALID_IMAGE);
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_OPERATING_SYSTEM);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_ILLEGAL_STATE);
        NAME(CUDA_ERROR_NOT_FOUND);
        NAME(CUDA_ERROR_NOT_READY);
        NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
        NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        NAME(CUDA_ERROR_LAUNCH_FAILED);
        NAME(CUDA_ERROR_NOT_SUPPORTED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        NAME(CUDA_ERROR_CAPTURED_EVENT);
    default:
        *name = nullptr;
        return CUDA_ERROR_INVALID_VALUE;
    }
#undef NAME
}

emulator_census emulator_take_census()
{
    std::lock_guard<std::mutex> lock(world().mutex);
    emulator_census census{};
    for (const auto &[address, range] : world().ranges)
        census.allocations += range.kind == Memory::DEVICE;
    census.handles = world().handles.size();
    census.mappings = world().mappings.size();
    census.reservations = world().reservations.size();
    census.events = world().events.size();
    census.user_objects = graph_count_user_objects();
    return census;
}
