/* The emulator is as strict as the driver on the points that the GPU tests lean on. */
#include "emulator.h"

#include <criterion/criterion.h>
#include <cuda.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define OK(call) cr_assert_eq(call, CUDA_SUCCESS)
#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

enum {
    GRAIN = 2 << 20
};

static CUcontext context;
static CUstream stream;
static sem_t round_counter;

static void start(void)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("CUDA_LAUNCH_BLOCKING");
    sem_init(&round_counter, 0, 0);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
}

static void wait_until_released(void *unused)
{
    (void)unused;
    sem_wait(&round_counter);
}

static void count(void *counter)
{
    atomic_fetch_add((atomic_int *)counter, 1);
}

TestSuite(emulator, .timeout = 20);

/* ---- Memory ---- */

static CUmemGenericAllocationHandle create(int device, int *fd)
{
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .requestedHandleTypes = BY_DESCRIPTOR,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    CUmemGenericAllocationHandle memory = 0;
    OK(cuMemCreate(&memory, GRAIN, &kind, 0));
    OK(cuMemExportToShareableHandle(fd, memory, BY_DESCRIPTOR, 0));
    return memory;
}

static CUresult import(int fd, CUmemGenericAllocationHandle *memory)
{
    CUresult result = cuMemImportFromShareableHandle(memory, (void *)(intptr_t)fd, BY_DESCRIPTOR);
    close(fd);
    return result;
}

static volatile int *map_and_release(CUmemGenericAllocationHandle memory)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address = 0;
    OK(cuMemAddressReserve(&address, GRAIN, 0, 0, 0));
    OK(cuMemMap(address, GRAIN, 0, memory, 0));
    OK(cuMemSetAccess(address, GRAIN, &access, 1));
    OK(cuMemRelease(memory));
    return (volatile int *)address;
}

static bool import_sees_writes(int owner)
{
    int fd = -1;
    CUmemGenericAllocationHandle imported = 0;
    volatile int *original = map_and_release(create(owner, &fd));
    OK(import(fd, &imported));
    volatile int *view = map_and_release(imported);
    *original = 42;
    return *view == 42;
}

Test(emulator, shareable_memory_starts_dirty_and_lives_until_it_is_unmapped)
{
    size_t available = 0, total = 0;
    int fd = -1;
    start();
    volatile int *memory = map_and_release(create(0, &fd));
    close(fd);
    cr_assert_neq(memory[GRAIN / sizeof(int) - 1], 0);
    OK(cuMemGetInfo(&available, &total));
    cr_assert_eq(total - available, GRAIN);
    cr_assert_eq(emulator_take_census().mappings, 1);

    cr_assert_neq(cuMemAddressFree((CUdeviceptr)memory, GRAIN), CUDA_SUCCESS);
    OK(cuMemUnmap((CUdeviceptr)memory, GRAIN));
    OK(cuMemGetInfo(&available, &total));
    cr_assert_eq(available, total);
    cr_assert_eq(emulator_take_census().mappings, 0);
}

Test(emulator, imports_from_one_device_can_be_private_copies)
{
    setenv("EMULATOR_DEVICES", "2", 1);
    setenv("EMULATOR_IMPORT", "private", 1);
    setenv("EMULATOR_IMPORT_FROM", "1", 1);
    start();
    cr_assert(import_sees_writes(0));
    cr_assert_not(import_sees_writes(1));
}

Test(emulator, imports_can_fail)
{
    int fd = -1;
    CUmemGenericAllocationHandle imported = 0;
    setenv("EMULATOR_IMPORT", "fail", 1);
    start();
    create(0, &fd);
    cr_assert_eq(import(fd, &imported), CUDA_ERROR_NOT_SUPPORTED);
}

Test(emulator, only_memory_that_the_driver_knows_has_a_device_pointer)
{
    const CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    CUdeviceptr buffer = 0, answer = 0;
    start();
    OK(cuMemAlloc(&buffer, 100));
    OK(cuPointerGetAttribute(&answer, asked, buffer + 99));
    cr_assert_eq(answer, buffer + 99);
    cr_assert_neq(cuPointerGetAttribute(&answer, asked, buffer + 100), CUDA_SUCCESS);
    cr_assert_neq(cuPointerGetAttribute(&answer, asked, (CUdeviceptr)&answer), CUDA_SUCCESS);
}

/* ---- Streams ---- */

Test(emulator, a_stream_waits_for_an_event_of_another)
{
    CUstream other = NULL;
    CUevent event = NULL;
    atomic_int calls = 0;
    start();
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, 0));
    OK(cuLaunchHostFunc(stream, wait_until_released, NULL));
    OK(cuEventRecord(event, stream));
    OK(cuStreamWaitEvent(other, event, 0));
    OK(cuLaunchHostFunc(other, count, &calls));
    cr_assert_eq(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    cr_assert_eq(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
    sem_post(&round_counter);
    OK(cuStreamSynchronize(other));
    OK(cuEventQuery(event));
    cr_assert_eq(calls, 1);
}

Test(emulator, the_null_stream_waits_for_blocking_streams_only)
{
    CUstream blocking = NULL;
    start();
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    OK(cuLaunchHostFunc(stream, wait_until_released, NULL));
    OK(cuStreamQuery(NULL));
    OK(cuLaunchHostFunc(blocking, wait_until_released, NULL));
    cr_assert_eq(cuStreamQuery(NULL), CUDA_ERROR_NOT_READY);
    sem_post(&round_counter);
    sem_post(&round_counter);
    OK(cuCtxSynchronize());
}

static void wait_for_a_free_to_begin(void *calls)
{
    while (emulator_take_census().allocations > 0)
        sched_yield();
    count(calls);
}

Test(emulator, freeing_memory_waits_for_every_stream)
{
    CUdeviceptr buffer = 0;
    atomic_int calls = 0;
    start();
    OK(cuMemAlloc(&buffer, 8));
    OK(cuLaunchHostFunc(stream, wait_for_a_free_to_begin, &calls));
    OK(cuMemFree(buffer));
    cr_assert_eq(calls, 1);
}

/* ---- Graphs ---- */

struct query {
    CUevent event;
    CUstreamCaptureMode mode;
};

static void *query_in_mode(void *argument)
{
    struct query *query = argument;
    cuThreadExchangeStreamCaptureMode(&query->mode);
    cuEventQuery(query->event);
    return NULL;
}

static CUresult capture_beside_a_query(CUstreamCaptureMode mode)
{
    struct query query = {.mode = mode};
    pthread_t thread;
    CUgraph graph = NULL;
    OK(cuEventCreate(&query.event, 0));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cr_assert_eq(pthread_create(&thread, NULL, query_in_mode, &query), 0);
    pthread_join(thread, NULL);
    return cuStreamEndCapture(stream, &graph);
}

Test(emulator, a_query_spoils_another_threads_capture_unless_it_is_relaxed)
{
    start();
    OK(capture_beside_a_query(CU_STREAM_CAPTURE_MODE_RELAXED));
    cr_assert_eq(capture_beside_a_query(CU_STREAM_CAPTURE_MODE_GLOBAL),
                 CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

Test(emulator, a_user_object_outlives_its_graph_until_the_last_launch_ends)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUuserObject object = NULL;
    atomic_int destroyed = 0;
    start();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuLaunchHostFunc(stream, wait_until_released, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuUserObjectCreate(&object, &destroyed, count, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphExecDestroy(executable));
    cr_assert_eq(destroyed, 0);
    sem_post(&round_counter);
    OK(cuStreamSynchronize(stream));
    cr_assert_eq(destroyed, 1);
}
