/* Shareable memory. An allocation is a memfd, so the operating system counts its handles and
 * mappings, across processes. A label after its last byte tells an importer whose it is. */
#include "model.h"

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

constexpr size_t GRANULARITY = 2 << 20;
constexpr uint32_t MAGIC = 0x55504745;

struct Label {
    uint32_t magic;
    int device;
};

static bool is_granular(size_t bytes)
{
    return bytes > 0 && bytes % GRANULARITY == 0;
}

/* ---- Handles ---- */

static CUresult add_handle(CUmemGenericAllocationHandle *handle, int fd, size_t bytes, int device,
                           bool exportable)
{
    struct stat file = {};
    if (fd < 0 || fstat(fd, &file) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = ++world().last_id;
    world().handles[*handle] = {{bytes, device, file.st_ino, false, nullptr}, fd, exportable};
    return CUDA_SUCCESS;
}

/* Returns the descriptor of a new file that `fill` has filled, or -1. */
static int make_file(const std::function<bool(int fd)> &fill)
{
    int fd = memfd_create("emulated-gpu", MFD_CLOEXEC);
    if (fd < 0 || fill(fd))
        return fd;
    close(fd);
    return -1;
}

static bool fill_fresh(int fd, size_t bytes, Label label)
{
    std::vector<char> garbage(GRANULARITY / 32);
    memset(garbage.data(), GARBAGE, garbage.size());
    for (size_t done = 0; done < bytes; done += garbage.size()) {
        /* ThreadSanitizer's write() would check every byte. */
        if (syscall(SYS_write, fd, garbage.data(), garbage.size()) != ssize_t(garbage.size()))
            return false;
    }
    return write(fd, &label, sizeof label) == sizeof label;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp * /*kind*/,
                                       CUmemAllocationGranularity_flags /*option*/)
{
    TRY(driver_admit());
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *kind, unsigned long long flags)
{
    ENTER();
    constexpr int HOST_NUMA = 3; /* which cuda.h names from 12.2 */
    const bool on_host = int(kind->location.type) == HOST_NUMA && world().knobs.host_numa;
    if (!is_granular(bytes) || flags != 0 || kind->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        (kind->location.type != CU_MEM_LOCATION_TYPE_DEVICE && !on_host))
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > CAPACITY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUcontext owner = nullptr;
    TRY(context_of_device(kind->location.id, &owner));
    const int device = on_host ? ON_THE_HOST : owner->device;
    int fd = make_file([&](int fresh) { return fill_fresh(fresh, bytes, {MAGIC, device}); });
    bool exportable = kind->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    TRY(add_handle(handle, fd, bytes, device, exportable));
    world().handles[*handle].memory.for_nic = kind->allocFlags.gpuDirectRDMACapable;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER();
    auto found = world().handles.find(handle);
    if (found == world().handles.end())
        return CUDA_ERROR_INVALID_VALUE;
    close(found->second.fd);
    world().handles.erase(found);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *exported, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER();
    auto found = world().handles.find(handle);
    if (found == world().handles.end() || !found->second.exportable || flags != 0 ||
        type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_INVALID_VALUE;
    int fd = fcntl(found->second.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *static_cast<int *>(exported) = fd;
    return CUDA_SUCCESS;
}

static int copy_file(int fd, off_t bytes)
{
    return make_file([&](int copy) {
        off_t offset = 0;
        return sendfile(copy, fd, &offset, bytes) == bytes;
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *exported,
                                        CUmemAllocationHandleType type)
{
    ENTER();
    int fd = int(as_address(exported));
    struct stat file = {};
    Label label{};
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fstat(fd, &file) != 0 ||
        pread(fd, &label, sizeof label, file.st_size - off_t(sizeof label)) != sizeof label ||
        label.magic != MAGIC)
        return CUDA_ERROR_INVALID_VALUE;

    const Knobs &knobs = world().knobs;
    bool lying =
        label.device != ON_THE_HOST && (knobs.import_from < 0 || knobs.import_from == label.device);
    Import import = lying ? knobs.import : Import::HONEST;
    if (import == Import::FAIL)
        return CUDA_ERROR_NOT_SUPPORTED;
    size_t bytes = file.st_size - sizeof label;
    int ours =
        import == Import::HONEST ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : copy_file(fd, file.st_size);
    std::shared_ptr<Fault> fault;
    if (ours >= 0 && import >= Import::DROP && !(fault = fault_create(import, fd, ours, bytes))) {
        close(ours);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    TRY(add_handle(handle, ours, bytes, label.device, true));
    world().handles[*handle].memory.fault = fault;
    return CUDA_SUCCESS;
}

/* ---- Addresses ---- */

static void *reserve(void *at, size_t bytes, int flags)
{
    return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static bool is_reserved(CUdeviceptr address, size_t bytes)
{
    auto after = world().reservations.upper_bound(address);
    return after != world().reservations.begin() &&
           address + bytes <= std::prev(after)->first + std::prev(after)->second.bytes;
}

static bool has_mapping_within(CUdeviceptr address, size_t bytes)
{
    auto after = world().mappings.lower_bound(address + bytes);
    return after != world().mappings.begin() &&
           std::prev(after)->first + std::prev(after)->second.bytes > address;
}

/* Calls take a whole mapping, one at a time. */
static const Shareable *find_mapping(CUdeviceptr address, size_t bytes)
{
    auto found = world().mappings.find(address);
    bool whole = found != world().mappings.end() && found->second.bytes == bytes;
    return whole ? &found->second : nullptr;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long flags)
{
    ENTER();
    if (!is_granular(bytes) || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (alignment > size_t(sysconf(_SC_PAGESIZE)))
        return CUDA_ERROR_NOT_SUPPORTED;
    void *start = reserve(nullptr, bytes, 0);
    if (start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = as_address(start);
    world().reservations[*address].bytes = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    ENTER();
    auto found = world().reservations.find(address);
    if (found == world().reservations.end() || found->second.bytes != bytes ||
        has_mapping_within(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    munmap(as_pointer(address), bytes);
    world().reservations.erase(found);
    return CUDA_SUCCESS;
}

/* The memory cannot be touched before cuMemSetAccess. */
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER();
    auto found = world().handles.find(handle);
    if (found == world().handles.end() || found->second.memory.bytes != bytes || offset != 0 ||
        flags != 0 || !is_reserved(address, bytes) || has_mapping_within(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    const auto &[memory, fd, exportable] = found->second;
    if (mmap(as_pointer(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    world().mappings[address] = memory;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER();
    const Shareable *mapping = find_mapping(address, bytes);
    if (!mapping)
        return CUDA_ERROR_INVALID_VALUE;
    if (count != 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUcontext user = nullptr;
    TRY(context_of_device(access->location.id, &user));
    if (user->device != mapping->device && mapping->device != ON_THE_HOST &&
        !world().knobs.peer_access)
        return CUDA_ERROR_INVALID_DEVICE;
    if (mprotect(as_pointer(address), bytes, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    world().ranges[address] = {bytes, Memory::SHAREABLE, user};
    return CUDA_SUCCESS;
}

/* This waits for nothing: a kernel that still uses the memory crashes. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    ENTER();
    if (!find_mapping(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    if (reserve(as_pointer(address), bytes, MAP_FIXED) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    world().mappings.erase(address);
    world().ranges.erase(address);
    return CUDA_SUCCESS;
}

/* ---- GPUDirect. A NIC can pin this memory by its address, as it would through peermem. ---- */

/* The descriptor is no true dma-buf, so a NIC refuses it. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    ENTER();
    const Shareable *mapping = find_mapping(address, bytes);
    if (!mapping || !mapping->for_nic || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    int fd = memfd_create("emulated-dma-buf", MFD_CLOEXEC);
    *static_cast<int *>(handle) = fd;
    return fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

void shareable_before_write(CUdeviceptr address)
{
    if (world().knobs.gpudirect != GPUDIRECT_ASTRAY)
        return;
    for (const auto &[start, memory] : world().mappings) {
        if (memory.for_nic && address - start < memory.bytes)
            mprotect(reserve(as_pointer(start), memory.bytes, MAP_FIXED), memory.bytes,
                     PROT_READ | PROT_WRITE);
    }
}
