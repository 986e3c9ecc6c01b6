/* Plain device memory, pinned host memory, and copies. Allocations come from the heap at their
 * exact size, so AddressSanitizer sees a kernel's stray access. */
#include "model.h"

#include <cstdlib>
#include <cstring>

constexpr size_t ALIGNMENT = 256;

static const Range *range_holding(CUdeviceptr address, size_t bytes)
{
    auto found = world().ranges.upper_bound(address);
    if (found == world().ranges.begin())
        return nullptr;
    const auto &[start, range] = *--found;
    size_t offset = address - start;
    return offset < range.bytes && bytes <= range.bytes - offset ? &range : nullptr;
}

static bool is_on_host(const Range &range)
{
    return range.kind == Memory::HOST_ALLOCATED || range.kind == Memory::HOST_REGISTERED;
}

static bool is_on_heap(const Range &range)
{
    return range.kind == Memory::DEVICE || range.kind == Memory::HOST_ALLOCATED;
}

/* ---- Allocation ---- */

/* Unwatched: ThreadSanitizer's memset would also fill the shadow of pages that nobody uses. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void
fill_with_garbage(void *block, size_t bytes)
{
    size_t words = bytes / sizeof(uint64_t);
    for (size_t i = 0; i < words; i++)
        static_cast<volatile uint64_t *>(block)[i] = UINT64_MAX / UINT8_MAX * uint8_t(GARBAGE);
    memset(static_cast<uint64_t *>(block) + words, GARBAGE, bytes % sizeof(uint64_t));
}

static CUresult allocate(void **pointer, size_t bytes, Memory kind)
{
    CUcontext context = nullptr;
    TRY(context_current(&context));
    TRY(capture_permit_unsafe_call());
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (posix_memalign(pointer, bytes % PAGE_BYTES == 0 ? PAGE_BYTES : ALIGNMENT, bytes) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    fill_with_garbage(*pointer, bytes);
    world().ranges[as_address(*pointer)] = {bytes, kind, context, ++world().last_id};
    return CUDA_SUCCESS;
}

/* As on a GPU, this waits for all the context's work, and holds up every thread's launches and
 * copies until then. Queries still answer. */
static CUresult release(CUdeviceptr address, Memory kind)
{
    TRY(capture_permit_unsafe_call());
    auto found = world().ranges.find(address);
    if (found == world().ranges.end() || found->second.kind != kind)
        return CUDA_ERROR_INVALID_VALUE;
    Range range = found->second;
    world().ranges.erase(found);
    range.context->frees_waiting++;
    stream_await_all(range.context);
    range.context->frees_waiting--;
    range.context->freed.notify_all();
    ipc_before_free(address);
    if (is_on_heap(range))
        free(as_pointer(address));
    return CUDA_SUCCESS;
}

void memory_release_all(CUcontext context)
{
    for (const auto &[address, range] : std::map<CUdeviceptr, Range>(world().ranges)) {
        if (range.context != context || range.kind == Memory::SHAREABLE)
            continue;
        world().ranges.erase(address);
        ipc_before_free(address);
        if (is_on_heap(range))
            free(as_pointer(address));
    }
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    ENTER();
    void *pointer = nullptr;
    TRY(allocate(&pointer, bytes, Memory::DEVICE));
    *address = as_address(pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER();
    return address ? release(address, Memory::DEVICE) : CUDA_SUCCESS;
}

void emulator_reallocate(unsigned long long address)
{
    const std::lock_guard<std::mutex> lock(world().mutex);
    Range &range = world().ranges.at(address);
    ipc_before_free(address);
    fill_with_garbage(as_pointer(address), range.bytes);
    range.id = ++world().last_id;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned /*flags*/)
{
    ENTER();
    return allocate(pointer, bytes, Memory::HOST_ALLOCATED);
}

CUresult cuMemAllocHost(void **pointer, size_t bytes)
{
    return cuMemHostAlloc(pointer, bytes, 0);
}

CUresult cuMemFreeHost(void *pointer)
{
    ENTER();
    return release(as_address(pointer), Memory::HOST_ALLOCATED);
}

CUresult cuMemHostRegister(void *pointer, size_t bytes, unsigned /*flags*/)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_current(&context));
    TRY(capture_permit_unsafe_call());
    if (!pointer || bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (range_holding(as_address(pointer), 1))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    world().ranges[as_address(pointer)] = {bytes, Memory::HOST_REGISTERED, context};
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *pointer)
{
    ENTER();
    if (!range_holding(as_address(pointer), 1))
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    return release(as_address(pointer), Memory::HOST_REGISTERED);
}

/* ---- Questions ---- */

/* Counts what this process holds of the device's memory, whoever made it. */
CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_current(&context));
    std::map<ino_t, Shareable> files;
    for (const auto &[number, handle] : world().handles)
        files[handle.memory.file] = handle.memory;
    for (const auto &[address, memory] : world().mappings)
        files[memory.file] = memory;

    *available = *total = CAPACITY;
    for (const auto &[file, memory] : files)
        *available -= memory.device == context->device ? memory.bytes : 0;
    for (const auto &[address, range] : world().ranges)
        *available -= (range.kind == Memory::DEVICE || range.kind == Memory::IMPORTED) &&
                              range.context == context
                          ? range.bytes
                          : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned /*flags*/)
{
    ENTER();
    const Range *range = range_holding(as_address(pointer), 1);
    if (!range || !is_on_host(*range))
        return CUDA_ERROR_INVALID_VALUE;
    *address = as_address(pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    ENTER();
    if (!range_holding(address, 1))
        return CUDA_ERROR_NOT_FOUND;
    const auto &[start, range] = *std::prev(world().ranges.upper_bound(address));
    *base = start;
    *bytes = range.bytes;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER();
    const Range *range = range_holding(address, 1);
    if (!range)
        return CUDA_ERROR_INVALID_VALUE;
    CUcontext context = nullptr;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        TRY(context_current(&context));
        if (range->kind == Memory::DEVICE && range->context != context)
            return CUDA_ERROR_INVALID_VALUE;
        *static_cast<CUdeviceptr *>(value) = address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *static_cast<unsigned long long *>(value) = range->id;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *static_cast<unsigned *>(value) =
            is_on_host(*range) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

/* ---- Copies ---- */

static CUresult check_transfer(CUstream *stream, CUdeviceptr address, size_t bytes)
{
    TRY(stream_resolve(stream));
    return bytes == 0 || range_holding(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* One aligned word is read whole, so a kernel may be changing it. */
static Work copying(void *to, const void *from, size_t bytes)
{
    if (bytes == sizeof(uint64_t) && as_address(from) % bytes == 0) {
        return [=] {
            uint64_t word = __atomic_load_n(static_cast<const uint64_t *>(from), __ATOMIC_RELAXED);
            memcpy(to, &word, sizeof word);
        };
    }
    return [=] {
        if (bytes > 0)
            memcpy(to, from, bytes);
    };
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    ENTER();
    TRY(check_transfer(&stream, to, bytes));
    if (bytes == 0)
        return CUDA_SUCCESS;
    return stream_submit(stream, [=] { memset(as_pointer(to), value, bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER();
    TRY(check_transfer(&stream, to, bytes));
    TRY(check_transfer(&stream, from, bytes));
    return stream_submit(stream, copying(as_pointer(to), as_pointer(from), bytes));
}

/* Pageable memory has been read when the call returns. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    ENTER();
    TRY(check_transfer(&stream, to, bytes));
    shareable_before_write(to);
    if (capture_is_on(stream) || bytes == 0 || range_holding(as_address(from), bytes))
        return stream_submit(stream, copying(as_pointer(to), from, bytes));
    std::shared_ptr<void> staged(malloc(bytes), free);
    if (!staged)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(staged.get(), from, bytes);
    return stream_submit(stream, [=] { memcpy(as_pointer(to), staged.get(), bytes); });
}

/* Pageable memory has been written when the call returns. */
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER();
    TRY(check_transfer(&stream, from, bytes));
    TRY(stream_submit(stream, copying(to, as_pointer(from), bytes)));
    if (!capture_is_on(stream) && !range_holding(as_address(to), bytes))
        stream_await(stream_mark(stream));
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    TRY(cuMemcpyHtoDAsync(to, from, bytes, nullptr));
    return cuStreamSynchronize(nullptr);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    TRY(cuMemcpyDtoHAsync(to, from, bytes, nullptr));
    return cuStreamSynchronize(nullptr);
}
