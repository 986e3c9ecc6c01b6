/* The kernels' entry points, one for each row of gpu/abi/kernel_table.h and dtype. */
#include "base/dtype.h"
#include "gpu/abi/kernel_table.h"
#include "gpu/kernels/copy_list.cuh"
#include "gpu/kernels/dispatch.cuh"
#include "gpu/kernels/hierarchical/steps.cuh"
#include "gpu/kernels/large/pipeline.cuh"
#include "gpu/kernels/moe/combine.cuh"
#include "gpu/kernels/moe/pack_tokens.cuh"
#include "gpu/kernels/moe/unpack_tokens.cuh"
#include "gpu/kernels/move_ll.cuh"
#include "gpu/kernels/rmsnorm/fused_reg.cuh"
#include "gpu/kernels/sendrecv.cuh"

MODULE_ARRAY(gpu_control, controls, GPU_MAX_CONTROLS);

/* Writes `call` into the region of every rank in the P2P domain, the way that collectives write.
 * With none, it fetches instead what each of them has written into its own. */
DEVICE void prove_peer_memory(const gpu_launch &launch)
{
    const gpu_geometry &geometry = launch.route.geometry;
    for (int peer = threadIdx.x; peer < geometry.size; peer += blockDim.x) {
        if (is_proxied(launch.route, peer))
            continue;
        gpu_header &theirs = header_of(launch.route, peer);
        if (launch.call)
            store_release(&theirs.probes[geometry.rank], launch.call);
        else if (peer != geometry.rank)
            header_of(launch.route, geometry.rank).probes[peer] = theirs.probes[peer];
    }
    if (threadIdx.x == 0) /* the host's first look at our clock */
        DeviceRing{launch.route, TRAFFIC_COLLECTIVES}.announce(0, true);
}

/* With a `call`, keeps later kernels away from the regions; with none, lets them in again. */
DEVICE void set_detached(const gpu_launch &launch)
{
    if (launch.call)
        fetch_or(&launch.route.control->round_counter, uint64_t(GAVE_UP));
    else if (load_acquire(&launch.route.signals->abort_reason) == ABORT_REASON_NONE)
        add(&launch.route.control->round_counter, -uint64_t(GAVE_UP));
}

#define ENTRY(id, name, DEFINE, threads, Arguments, body) DEFINE(name, threads, Arguments, body)
#define SKIP(...)
#define TYPED_ENTRIES(constant, name, bytes) KERNEL_TABLE(SKIP, ENTRY, SKIP, name)

KERNEL_TABLE(ENTRY, SKIP, SKIP, )
DTYPES(TYPED_ENTRIES)
KERNEL_TABLE(SKIP, SKIP, ENTRY, f16)
KERNEL_TABLE(SKIP, SKIP, ENTRY, f32)
KERNEL_TABLE(SKIP, SKIP, ENTRY, bf16)
