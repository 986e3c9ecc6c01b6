/* A kernel with a thread for each rank, which raises a flag in that rank's memory and spins on the
 * one that it raises here. It shares nothing with Gyre's kernels, and the driver compiles it. */
#include "base/util.h"
#include "bench/buffers.h"
#include "bench/cells.h"
#include "bench/floor/signal.h"
#include "bench/ipc.h"
#include "bench/kernels.h"
#include "cli/common/cuda_call.h"
#include "cli/common/device.h"

#include <sys/mman.h>

/* A rank has a slot of 256 bytes for each rank's flag, and in its GPU's memory another for the
 * round that each thread has reached. A wait of 2^27 polls, tens of seconds or more, ends in a
 * trap. */
static const char source[] = ".version 7.0\n"
                             ".target sm_70\n"
                             ".address_size 64\n"
                             ".visible .entry exchange(.param .align 8 .b8 targets[512],\n"
                             "                         .param .u64 slots, .param .u64 rounds)\n"
                             "{\n"
                             "    .reg .pred %arrived, %in_time;\n"
                             "    .reg .u32 %peer, %polls;\n"
                             "    .reg .u64 %entry, %target, %slot, %count, %round, %seen;\n"
                             "    mov.u32 %peer, %tid.x;\n"
                             "    mov.u64 %entry, targets;\n"
                             "    mad.wide.u32 %entry, %peer, 8, %entry;\n"
                             "    ld.param.u64 %target, [%entry];\n"
                             "    ld.param.u64 %slot, [slots];\n"
                             "    mad.wide.u32 %slot, %peer, 256, %slot;\n"
                             "    ld.param.u64 %count, [rounds];\n"
                             "    mad.wide.u32 %count, %peer, 256, %count;\n"
                             "    ld.global.u64 %round, [%count];\n"
                             "    add.u64 %round, %round, 1;\n"
                             "    st.relaxed.sys.global.u64 [%target], %round;\n"
                             "    st.global.u64 [%count], %round;\n"
                             "    mov.u32 %polls, 0;\n"
                             "POLL:\n"
                             "    ld.relaxed.sys.global.u64 %seen, [%slot];\n"
                             "    setp.ge.u64 %arrived, %seen, %round;\n"
                             "    @%arrived ret;\n"
                             "    add.u32 %polls, %polls, 1;\n"
                             "    setp.lt.u32 %in_time, %polls, 0x8000000;\n"
                             "    @%in_time bra POLL;\n"
                             "    trap;\n"
                             "}\n";

#define SLOT_BYTES ((size_t)256)
#define SLOTS_BYTES (SIGNAL_MOST_RANKS * SLOT_BYTES)

static struct {
    CUmodule module;
    CUfunction kernel;
    char *targets[SIGNAL_MOST_RANKS]; /* this rank's flag among each rank's slots */
    void *rounds;
    struct ipc_buffers slots;
    /* Through host memory. */
    void *shared;
    char *pinned; /* a buffer to read, then one to write */
    size_t buffer_bytes;
} self;

_Static_assert(sizeof self.targets == 512, "the kernel declares the same size");

static void *allocate_zeros(const struct rank *rank)
{
    void *slots = device_allocate(buffers_round(SLOTS_BYTES));
    device_set(rank->stream, slots, 0, SLOTS_BYTES);
    device_wait(rank->stream);
    return slots;
}

static void load_kernel(const struct rank *rank)
{
    CUDA(cuModuleLoadData, &self.module, source);
    CUDA(cuModuleGetFunction, &self.kernel, self.module, "exchange");
    self.rounds = allocate_zeros(rank);
    for (int peer = 0; peer < rank->size; peer++)
        self.targets[peer] = self.slots.of_rank[peer] + rank->rank * SLOT_BYTES;
}

static void unload_kernel(void)
{
    if (!self.module)
        return;
    device_free(self.rounds);
    CUDA_BY_NAME(cuModuleUnload, self.module);
}

static void exchange(const struct rank *rank)
{
    void *arguments[] = {self.targets, &self.slots.of_rank[rank->rank], &self.rounds};
    CUlaunchConfig how = {1, 1, 1, rank->size, 1, 1, .hStream = rank->stream};
    CUDA(cuLaunchKernelEx, &how, self.kernel, arguments, NULL);
}

/* ---- In peer memory ---- */

static void open_peer(const struct rank *rank)
{
    if (!options_include(rank->options, OPERATION_BARRIER))
        return;
    self.slots = ipc_map(rank->comm, allocate_zeros(rank));
    load_kernel(rank);
}

static void close_peer(const struct rank *rank)
{
    if (!self.module)
        return;
    ipc_unmap(rank->comm, &self.slots);
    device_free(self.slots.of_rank[rank->rank]);
    unload_kernel();
}

const struct signal gpu_signal = {"peer", open_peer, close_peer, exchange, NULL};

/* ---- In pinned host memory ---- */

static void open_pinned(const struct rank *rank)
{
    CUdeviceptr slots = 0;
    self.shared = signal_share(rank, rank->size * SLOTS_BYTES);
    CUDA_BY_NAME(cuMemHostRegister, self.shared, rank->size * SLOTS_BYTES,
                 CU_MEMHOSTREGISTER_DEVICEMAP);
    CUDA_BY_NAME(cuMemHostGetDevicePointer, &slots, self.shared, 0);
    for (int peer = 0; peer < rank->size; peer++)
        self.slots.of_rank[peer] = as_pointer(slots + peer * SLOTS_BYTES);
    if (options_include(rank->options, OPERATION_BARRIER))
        load_kernel(rank);

    self.buffer_bytes = buffers_round(cells_most_bytes(rank->options, rank->size, MODE_COUNT));
    CUDA(cuMemHostAlloc, (void **)&self.pinned, 2 * self.buffer_bytes, CU_MEMHOSTALLOC_DEVICEMAP);
}

static void close_pinned(const struct rank *rank)
{
    unload_kernel();
    CUDA(cuMemFreeHost, self.pinned);
    CUDA_BY_NAME(cuMemHostUnregister, self.shared);
    munmap(self.shared, rank->size * SLOTS_BYTES);
}

/* In an all-reduce a rank writes the other ranks' shares of its input and its own share of the
 * sums, which makes the buffer's size, and reads 2(N - 1)/N of that. The link carries both at once.
 */
static void cross_link(const struct rank *rank, const struct call *call)
{
    size_t written = call_block_bytes(call);
    size_t read = 2 * written * (call->ranks - 1) / call->ranks;
    kernels_copy(rank->kernels, self.pinned + self.buffer_bytes, self.pinned, written);
    if (read > written)
        kernels_copy(rank->kernels, call->out, self.pinned, read - written);
}

const struct signal pinned_signal = {"pinned", open_pinned, close_pinned, exchange, cross_link};
