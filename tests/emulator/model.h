/* The emulator's objects. One mutex guards them all; it is not held while a call waits or a stream
 * works. The names that end in _st are those behind cuda.h's handles. */
#pragma once

#include "emulator.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <sys/types.h>
#include <thread>
#include <vector>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (CUresult result_ = (call); result_ != CUDA_SUCCESS)                                    \
            return result_;                                                                        \
    } while (0)

/* The first line of a driver call. */
#define ENTER()                                                                                    \
    TRY(driver_admit());                                                                           \
    std::lock_guard<std::mutex> lock(world().mutex)

using Work = std::function<void()>;

/* What a handle stands for, while it is valid. */
template <typename Object>
struct Table : std::map<const Object *, std::shared_ptr<Object>> {
    std::shared_ptr<Object> add()
    {
        auto object = std::make_shared<Object>();
        return (*this)[object.get()] = object;
    }

    std::shared_ptr<Object> get(const Object *handle) const
    {
        auto found = this->find(handle);
        return found == this->end() ? nullptr : found->second;
    }
};

constexpr size_t CAPACITY = size_t(80) << 30; /* of a device */

struct CUctx_st {
    CUdevice ordinal;
    int device; /* its number before CUDA_VISIBLE_DEVICES, the same in all processes */
    int retains;
    unsigned long long id; /* 0 while it is not active */
    CUstream null_stream;
    std::atomic<CUresult> fault; /* a kernel has trapped, so nothing else will run */
    int frees_waiting;
    std::condition_variable_any freed;
};

/* A point in a stream's work. With no stream it has been reached. */
struct Mark {
    std::shared_ptr<CUstream_st> stream;
    uint64_t count;
};

/* Work, or a wait for an event, or a record of one. */
struct CUgraphNode_st {
    Work work;
    CUevent awaited, recorded;
    std::vector<CUgraphNode> after;
};

struct CUgraph_st {
    std::vector<std::shared_ptr<CUgraphNode_st>> nodes; /* as they were captured */
    std::vector<std::shared_ptr<void>> user_objects;
};

struct CUgraphExec_st {
    std::shared_ptr<const CUgraph_st> graph;
    Mark last_launch;
};

struct CUuserObject_st {
    std::shared_ptr<void> life; /* its deleter is the user's destructor */
    unsigned references;        /* the application's; graphs share `life` */
};

struct Capture {
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode;
    cuuint64_t id;
    std::thread::id thread;
    CUgraph graph;
    bool is_origin; /* the capture began on this stream; others have joined it */
    std::vector<CUgraphNode> frontier;
};

struct Task {
    std::vector<Mark> after;
    Work work;
};

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
    CUcontext context;
    unsigned long long id;
    bool blocking; /* so it takes turns with the null stream */
    bool destroyed;
    Capture capture;
    std::deque<Task> tasks;
    uint64_t submitted, completed;
    std::condition_variable_any has_work, has_progressed;
};

struct CUevent_st {
    CUcontext context;
    Mark mark;
    cuuint64_t capture;                /* the one that it was last recorded in, or 0 */
    std::vector<CUgraphNode> frontier; /* of its stream, then */
};

enum class Memory {
    DEVICE,
    MODULE, /* a variable of one */
    SHAREABLE,
    IMPORTED, /* by an IPC handle */
    HOST_ALLOCATED,
    HOST_REGISTERED
};

/* Addresses that a kernel may use. */
struct Range {
    size_t bytes;
    Memory kind;
    CUcontext context;
    unsigned long long id = 0; /* of an allocation */
    int owner = 0;             /* the device of imported memory */
};

struct Fault; /* see fault.cpp */

constexpr int ON_THE_HOST = -1; /* in place of a device */

struct Shareable {
    size_t bytes;
    int device;
    ino_t file; /* the same for all its handles and mappings */
    bool for_nic;
    std::shared_ptr<Fault> fault;
};

struct Handle {
    Shareable memory;
    int fd;
    bool exportable;
};

struct Reservation {
    size_t bytes;
    std::shared_ptr<char> alias; /* see alias.cpp */
};

enum class Import {
    HONEST,
    FAIL,
    PRIVATE,
    DROP,
    CORRUPT,
    UNREADABLE
};

enum GpuDirect {
    GPUDIRECT_NONE,
    GPUDIRECT_UNORDERED,
    GPUDIRECT_ASTRAY,
    GPUDIRECT_WORKING
};

struct Knobs {
    int gpudirect = GPUDIRECT_WORKING, clusters = 8, resident = 1024, green = 0;
    int counts_traffic = 0, nvlink = 1, host_numa = 1;
    int devices = 1, processors = 8, peer_access = 1, import_from = -1, launch_blocking = 0;
    Import import = Import::HONEST;
};

struct World {
    std::mutex mutex;
    Knobs knobs;
    unsigned long long last_id;
    std::deque<CUctx_st> contexts; /* the primary one of each visible device */
    Table<CUstream_st> streams;
    Table<CUevent_st> events;
    Table<CUgraph_st> graphs;
    Table<CUgraphExec_st> executables;
    Table<CUuserObject_st> user_objects;
    std::map<CUdeviceptr, Range> ranges;
    std::map<CUmemGenericAllocationHandle, Handle> handles;
    std::map<CUdeviceptr, Reservation> reservations;
    std::map<CUdeviceptr, Shareable> mappings;
};

/* Fresh device memory is full of this. */
constexpr int GARBAGE = 0xA5;

inline void *as_pointer(CUdeviceptr address)
{
    return reinterpret_cast<void *>(address);
}

inline CUdeviceptr as_address(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

/* ---- driver.cpp; without the mutex too ---- */

World &world();
CUresult driver_admit();
void driver_start_thread(Work body);

/* ---- context.cpp ---- */

CUresult context_current(CUcontext *context);
CUresult context_of_device(CUdevice ordinal, CUcontext *context);

/* ---- stream.cpp ---- */

CUstream stream_create(CUcontext context, bool blocking);
void stream_destroy(CUstream stream);

/* Checks a handle, and replaces the special ones by the streams that they mean. */
CUresult stream_resolve(CUstream *stream);

/* Queues `work`, or captures it. */
CUresult stream_submit(CUstream stream, Work work, const Mark &after = {});
Mark stream_mark(CUstream stream);
void stream_await(Mark mark);
void stream_await_all(CUcontext context);

/* ---- graph.cpp ---- */

bool capture_is_on(CUstream stream);

void capture_add(CUstream stream, CUgraphNode_st node);

/* Makes `stream` follow an event that was recorded in a capture. */
CUresult capture_join(CUstream stream, CUevent event);

/* Fails the capture, and returns `why`. */
CUresult capture_spoil(CUstream stream, CUresult why);

/* For a call that a capture in progress may forbid to this thread. */
CUresult capture_permit_unsafe_call();
size_t graph_count_user_objects();

/* ---- memory.cpp ---- */

void memory_release_all(CUcontext context);

/* ---- ipc.cpp ---- */

constexpr size_t PAGE_BYTES = 4096;

void ipc_before_free(CUdeviceptr address);

/* ---- shareable.cpp ---- */

/* Under GPUDIRECT_ASTRAY, parts the GPU's view of a NIC's memory from the pages that it pinned. */
void shareable_before_write(CUdeviceptr address);

/* ---- fault.cpp ---- */

/* `copy` is the file that is mapped in place of `original`. Null if there is no memory. */
std::shared_ptr<Fault> fault_create(Import kind, int original, int copy, size_t bytes);

/* `kernel`, with what the faults of the memory that is mapped now do to its writes. */
Work fault_surround(const Work &kernel);

/* ---- traffic.cpp ---- */

/* For a kernel that is launched now. Null unless traffic is counted. */
std::shared_ptr<const struct Links> traffic_find_links(CUcontext context);

/* ---- alias.cpp ---- */

char *alias_of(char *window);
