#include "bench/kernel_peers/cubin.h"

#include "base/util.h"
#include "cli/common/cuda_call.h"
#include "cli/common/device.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct image {
    const char *bytes;
    size_t size;
};

static struct image map_file(const char *file)
{
    struct stat status = {0};
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    void *bytes = MAP_FAILED;
    if (fd >= 0 && fstat(fd, &status) == 0)
        bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        say_fatal("cannot read %s: %s", file, error_describe(errno));
    close(fd);
    return (struct image){bytes, status.st_size};
}

/* An anonymous namespace puts a hash of its build at the start of a name. */
static const char *complete_name(struct image image, const char *ending)
{
    const char *name = memmem(image.bytes, image.size, ending, strlen(ending) + 1);
    while (name && name > image.bytes && strncmp(name, "_ZN", 3) != 0)
        name--;
    if (!name)
        say_fatal("the cubin has no kernel whose name ends in %s", ending);
    return name;
}

void cubin_load(const struct peer_job *job, const char *file, char *const endings[ALGORITHMS],
                struct cubin_kernel kernels[ALGORITHMS])
{
    struct image image = map_file(file);
    CUmodule module = NULL;
    CUDA(cuModuleLoadData, &module, image.bytes);
    for (int i = 0; i < ALGORITHMS; i++) {
        CUfunction function = NULL;
        int per_processor = 0;
        CUDA(cuModuleGetFunction, &function, module, complete_name(image, endings[i]));
        CUDA_BY_NAME(cuOccupancyMaxActiveBlocksPerMultiprocessor, &per_processor, function,
                     (int)kernels[i].threads, 0);
        int fitting = per_processor * device_count_processors() / job->sharing;
        if (!fitting)
            say_fatal("the kernels of %d ranks do not fit on one GPU", job->sharing);
        kernels[i].function = function;
        kernels[i].most_blocks = least(kernels[i].most_blocks, fitting);
    }
}

bool cubin_takes(const struct call *call, enum algorithm algorithm)
{
    return algorithm == TWO_SHOT || call->ranks == 2 || call_block_bytes(call) <= 8 * MIB;
}

void cubin_launch(const struct peer_job *job, const struct cubin_kernel *kernel, size_t items,
                  void **arguments)
{
    size_t blocks = least(divide_up(greatest(items, 1), kernel->threads), kernel->most_blocks);
    CUlaunchConfig how = {blocks, 1, 1, kernel->threads, 1, 1, .hStream = job->rank->stream};
    CUDA(cuLaunchKernelEx, &how, kernel->function, arguments, NULL);
}
