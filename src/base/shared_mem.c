#include "base/shared_mem.h"

#include "base/descriptor.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

gyre_status shared_mem_create(struct shared_mem *mem, size_t bytes, struct error *error)
{
    /* The kernel would refuse too, but with a SIGXFSZ that ends the process. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && bytes > file_size.rlim_cur)
        return error_set(error, GYRE_ERR_SYSTEM,
                         "cannot make %zu bytes of shared memory (raise `ulimit -f`)", bytes);

    struct shared_mem made = {.memory = GYRE_HOST, .bytes = bytes};
    made.fd = descriptor_open(memfd_create("gyre", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    gyre_status status;
    if (made.fd < 0 || ftruncate(made.fd, (off_t)bytes) < 0 ||
        fcntl(made.fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
        status = error_system(error, errno, "cannot make %zu bytes of shared memory", bytes);
    else
        status = shared_mem_map(&made, bytes, error);
    if (status == GYRE_OK)
        *mem = made;
    else
        shared_mem_close(&made);
    return status;
}

gyre_status shared_mem_map(struct shared_mem *mem, size_t bytes, struct error *error)
{
    /* Touching a page beyond the end would raise SIGBUS; the seal keeps the end where it is. */
    struct stat file;
    int seals = fcntl(mem->fd, F_GET_SEALS);
    if ((seals < 0 && errno != EINVAL && errno != EBADF) ||
        (seals >= 0 && fstat(mem->fd, &file) < 0))
        return error_system(error, errno, "cannot examine a shared region");
    if (mem->memory != GYRE_HOST || mem->bytes != bytes || seals < 0 || !(seals & F_SEAL_SHRINK) ||
        (size_t)file.st_size < bytes)
        return error_set(error, GYRE_ERR_MISMATCH, "a shared region is not of the agreed size");

    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, mem->fd, 0);
    if (base == MAP_FAILED)
        return error_system(error, errno, "cannot map %zu bytes of shared memory", bytes);
    madvise(base, bytes, MADV_DONTFORK);
    mem->base = base;
    return GYRE_OK;
}

void shared_mem_close(struct shared_mem *mem)
{
    descriptor_close(&mem->fd);
    if (mem->memory == GYRE_HOST && mem->base)
        munmap(mem->base, mem->bytes);
    mem->base = NULL;
}

bool process_read(pid_t process, void *to, uint64_t address, size_t bytes)
{
    struct iovec here = {to, bytes}, there = {as_pointer(address), bytes};
    return process > 0 && process_vm_readv(process, &here, 1, &there, 1, 0) == (ssize_t)bytes;
}
