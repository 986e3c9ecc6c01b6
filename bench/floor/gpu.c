/* A kernel with a thread for each rank, which raises a flag in that rank's memory and spins on the
 * one that it raises here. It shares nothing with Gyre's kernels, and the driver compiles it. */
#include "base/util.h"
#include "bench/floor/signal.h"
#include "cli/common/cuda.h"
#include "cli/common/device.h"
#include "cli/common/say.h"

/* A rank's memory has a slot of 256 bytes for each rank: that rank's flag, and 128 bytes on, the
 * round that its thread here has reached. A wait of 2^27 polls, tens of seconds, ends in a trap. */
static const char source[] = ".version 7.0\n"
                             ".target sm_70\n"
                             ".address_size 64\n"
                             ".visible .entry exchange(.param .align 8 .b8 targets[512],\n"
                             "                         .param .u64 slots)\n"
                             "{\n"
                             "    .reg .pred %arrived, %in_time;\n"
                             "    .reg .u32 %peer, %polls;\n"
                             "    .reg .u64 %entry, %target, %slot, %round, %seen;\n"
                             "    mov.u32 %peer, %tid.x;\n"
                             "    mov.u64 %entry, targets;\n"
                             "    mad.wide.u32 %entry, %peer, 8, %entry;\n"
                             "    ld.param.u64 %target, [%entry];\n"
                             "    ld.param.u64 %slot, [slots];\n"
                             "    mad.wide.u32 %slot, %peer, 256, %slot;\n"
                             "    ld.global.u64 %round, [%slot + 128];\n"
                             "    add.u64 %round, %round, 1;\n"
                             "    st.relaxed.sys.global.u64 [%target], %round;\n"
                             "    st.global.u64 [%slot + 128], %round;\n"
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
    __typeof__(cuLaunchKernel) *launch;
    CUdeviceptr slots[SIGNAL_MOST_RANKS];   /* each rank's, as mapped here */
    CUdeviceptr targets[SIGNAL_MOST_RANKS]; /* this rank's flag in each */
} self;

_Static_assert(sizeof self.targets == 512, "the kernel declares the same size");

static void *find(const char *symbol)
{
    void *function = libcuda_find(symbol);
    if (!function)
        say_fatal("the CUDA driver lacks %s", symbol);
    return function;
}

static void check(const char *function, CUresult result)
{
    if (result != CUDA_SUCCESS)
        say_fatal("%s failed: %s", function, libcuda_error_name(result));
}

/* These look a function up under the name that cuda.h's macros give it. */
#define QUOTE(name) #name
#define FIND(function) ((__typeof__(function) *)find(QUOTE(function)))
#define CUDA(function, ...) check(#function, FIND(function)(__VA_ARGS__))

static void open_slots(const struct rank *rank, gyre_comm *control)
{
    static const char zeros[SLOTS_BYTES];
    CUDA(cuModuleLoadData, &self.module, source);
    CUDA(cuModuleGetFunction, &self.kernel, self.module, "exchange");
    self.launch = FIND(cuLaunchKernel);

    /* Smaller allocations share a block, and a handle would expose all of it. */
    void *ours = device_allocate(2 * MIB);
    device_write(rank->stream, ours, zeros, sizeof zeros);
    self.slots[rank->rank] = (CUdeviceptr)ours;

    CUipcMemHandle handle;
    CUipcMemHandle all[SIGNAL_MOST_RANKS];
    CUDA(cuIpcGetMemHandle, &handle, self.slots[rank->rank]);
    require_ok(gyre_allgather(control, &handle, all, sizeof handle, GYRE_U8, NULL));
    for (int peer = 0; peer < rank->size; peer++) {
        if (peer != rank->rank)
            CUDA(cuIpcOpenMemHandle, &self.slots[peer], all[peer],
                 CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        self.targets[peer] = self.slots[peer] + rank->rank * SLOT_BYTES;
    }
}

static void close_slots(const struct rank *rank, gyre_comm *control)
{
    for (int peer = 0; peer < rank->size; peer++)
        if (peer != rank->rank)
            CUDA(cuIpcCloseMemHandle, self.slots[peer]);
    /* Memory must outlive its mappings in other processes. */
    require_ok(gyre_barrier(control, NULL));
    device_free(as_pointer(self.slots[rank->rank]));
    CUDA(cuModuleUnload, self.module);
}

static void exchange(const struct rank *rank)
{
    void *arguments[] = {self.targets, &self.slots[rank->rank]};
    check("cuLaunchKernel",
          self.launch(self.kernel, 1, 1, 1, rank->size, 1, 1, 0, rank->stream, arguments, NULL));
}

const struct signal gpu_signal = {"peer", open_slots, close_slots, exchange};
