/* A replacement for the CUDA driver that runs Gyre's own kernel source on the CPU. A program gets
 * it by having its folder in LD_LIBRARY_PATH. It checks logic and protocol; it knows nothing of
 * warps, of a GPU's memory ordering or of speed. cuInit reads these variables, once:
 *
 *   EMULATOR_DEVICES      how many devices there are (1)
 *   EMULATOR_PROCESSORS   the multiprocessors that each reports (8)
 *   EMULATOR_RESIDENT     the most blocks of a grid that run at once, as beside another kernel
 *   EMULATOR_GREEN        every stream says that it has only so many multiprocessors, and no more
 *                         than two blocks for each run at once in the process
 *   EMULATOR_CLUSTERS     the most blocks in one (8); with 0, compute capability 8.0, not 9.0
 *   EMULATOR_PEER_ACCESS  0: no device can reach another, and the driver says so
 *   EMULATOR_NVLINK       0: devices reach each other over PCIe
 *   EMULATOR_HOST_NUMA    0: there is no shareable memory on the host
 *   EMULATOR_IMPORT       "fail": importing a device's memory fails; "private": it gives a copy;
 *                         "drop": kernels read it, but their writes to it are lost; "corrupt": they
 *                         arrive with a bit flipped in each 8 bytes; "unreadable": writes arrive,
 *                         but reads have that flaw
 *   EMULATOR_IMPORT_FROM  limits that lie to the memory of one device
 *   EMULATOR_GPUDIRECT    0: none; 1: a NIC's writes are not ordered; 2: they are, but the GPU
 *                         never sees them; 3: it works (the default)
 *   EMULATOR_TRAFFIC      1: count the bytes between devices
 *   CUDA_VISIBLE_DEVICES  as numbers only
 *   CUDA_LAUNCH_BLOCKING
 *
 * A value that makes no sense fails cuInit, with a line on stderr. */
#pragma once

#include <stddef.h>

/* What cuDeviceGetName gives. */
#define EMULATOR_DEVICE_NAME "Emulated GPU"

/* What is alive in this process. */
struct emulator_census {
    size_t allocations;  /* from cuMemAlloc */
    size_t handles;      /* of shareable memory, created or imported */
    size_t mappings;     /* of shareable memory */
    size_t reservations; /* of addresses */
    size_t events;
    size_t user_objects;
};

#define EMULATOR_MOST_DEVICES 64

/* The vectors and LL packets that this process's kernels have moved since it last asked, in bytes,
 * by the other device whose memory it is. Flags and the ragged ends of buffers are left out. */
struct emulator_traffic {
    size_t read[EMULATOR_MOST_DEVICES], written[EMULATOR_MOST_DEVICES];
    size_t imported; /* of those, in memory from an IPC handle */
};

#ifdef __cplusplus
extern "C" {
#endif

/* Look these up with dlsym: a real driver lacks them. */
__attribute__((visibility("default"))) struct emulator_census emulator_take_census(void);
__attribute__((visibility("default"))) struct emulator_traffic emulator_take_traffic(void);

/* As if cuMemFree and cuMemAlloc had given the same address again. The context must be idle. */
__attribute__((visibility("default"))) void emulator_reallocate(unsigned long long address);

#ifdef __cplusplus
}
#endif
