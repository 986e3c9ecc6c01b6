/* The older IPC handles. Memory is on the heap until it is exported, when its pages are replaced by
 * those of a memfd, which another process opens through /proc. So only allocations of whole pages
 * can be exported. */
#include "model.h"

#include <cstring>
#include <fcntl.h>
#include <string>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct Ticket {
    pid_t process;
    int fd;
    size_t bytes;
    int device;
};

static std::map<CUdeviceptr, Ticket> &exported()
{
    static auto &exported = *new std::map<CUdeviceptr, Ticket>();
    return exported;
}

/* By a plain system call, so that ThreadSanitizer keeps what it knows of the memory. */
static bool replace_pages(CUdeviceptr address, size_t bytes, int flags, int fd)
{
    return syscall(SYS_mmap, address, bytes, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0) !=
           -1;
}

void ipc_before_free(CUdeviceptr address)
{
    auto found = exported().find(address);
    if (found == exported().end())
        return;
    replace_pages(address, found->second.bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    close(found->second.fd);
    exported().erase(found);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER();
    auto found = world().ranges.find(address);
    if (found == world().ranges.end() || found->second.kind != Memory::DEVICE ||
        found->second.bytes % PAGE_BYTES != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (exported().count(address) == 0) {
        size_t bytes = found->second.bytes;
        int fd = memfd_create("emulated-ipc", MFD_CLOEXEC);
        if (fd < 0 || syscall(SYS_write, fd, address, bytes) != ssize_t(bytes) ||
            !replace_pages(address, bytes, MAP_SHARED, fd)) {
            close(fd);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        exported()[address] = {getpid(), fd, bytes, found->second.context->device};
    }
    *handle = {};
    memcpy(handle, &exported()[address], sizeof(Ticket));
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned /*flags*/)
{
    ENTER();
    CUcontext context = nullptr;
    TRY(context_current(&context));
    Ticket ticket{};
    memcpy(&ticket, &handle, sizeof ticket);
    if (ticket.process == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    std::string path =
        "/proc/" + std::to_string(ticket.process) + "/fd/" + std::to_string(ticket.fd);
    int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
    void *base = mmap(nullptr, ticket.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (base == MAP_FAILED)
        return CUDA_ERROR_MAP_FAILED;
    *address = as_address(base);
    world().ranges[*address] = {ticket.bytes, Memory::IMPORTED, context, 0, ticket.device};
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER();
    auto found = world().ranges.find(address);
    if (found == world().ranges.end() || found->second.kind != Memory::IMPORTED)
        return CUDA_ERROR_INVALID_VALUE;
    Range range = found->second;
    world().ranges.erase(found);
    stream_await_all(range.context); /* as on a GPU */
    munmap(as_pointer(address), range.bytes);
    return CUDA_SUCCESS;
}
