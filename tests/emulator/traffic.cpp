/* Counting the bytes that kernels move to and from other devices' memory. */
#include "block.h"
#include "model.h"

struct Far {
    CUdeviceptr start;
    size_t bytes;
    int device;
    bool is_imported;
};

struct FarMemory : Links, std::vector<Far> {
    void count(const void *address, size_t bytes, bool is_write) const override;
};

static struct {
    std::atomic<size_t> read[EMULATOR_MOST_DEVICES], written[EMULATOR_MOST_DEVICES], imported;
} totals;

std::shared_ptr<const Links> traffic_find_links(CUcontext context)
{
    if (!world().knobs.counts_traffic)
        return nullptr;
    auto found = std::make_shared<FarMemory>();
    for (const auto &[start, memory] : world().mappings) {
        if (memory.device != context->device && memory.device != ON_THE_HOST)
            found->push_back({start, memory.bytes, memory.device, false});
    }
    for (const auto &[start, range] : world().ranges) {
        if (range.kind == Memory::IMPORTED && range.owner != context->device)
            found->push_back({start, range.bytes, range.owner, true});
    }
    return found;
}

void FarMemory::count(const void *address, size_t bytes, bool is_write) const
{
    for (const Far &far : *this) {
        if (as_address(address) - far.start >= far.bytes)
            continue;
        (is_write ? totals.written : totals.read)[far.device].fetch_add(bytes,
                                                                        std::memory_order_relaxed);
        totals.imported.fetch_add(far.is_imported ? bytes : 0, std::memory_order_relaxed);
        return;
    }
}

emulator_traffic emulator_take_traffic()
{
    emulator_traffic traffic{};
    for (int device = 0; device < EMULATOR_MOST_DEVICES; device++) {
        traffic.read[device] = totals.read[device].exchange(0);
        traffic.written[device] = totals.written[device].exchange(0);
    }
    traffic.imported = totals.imported.exchange(0);
    return traffic;
}
