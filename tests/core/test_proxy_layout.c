/* The memory of a communicator with several P2P domains, and its hierarchical plans. Each
 * requirement is one that the proxy or src/gpu/kernels/hierarchical takes for granted. */
#include "goal.h"

#include "base/util.h"
#include "core/device/hierarchical.h"
#include "core/device/proxy_layout.h"

#include <criterion/criterion.h>
#include <string.h>

#define USUAL_SCRATCH (48 * MIB)

/* An assertion that passes costs more than the arithmetic. */
#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    cr_assert_fail("%s: %d ranks on %d hosts, %u channels", #condition, layout->size,              \
                   layout->hosts, geometry->channels)

static void place_evenly(struct site *site, int hosts, int local_size)
{
    struct error error;
    for (int rank = 0; rank < hosts * local_size; rank++)
        site->host_ids[rank] = (uint64_t)(rank / local_size);
    cr_assert_eq(layout_init(&site->layout, site->host_ids, hosts * local_size, &error), GYRE_OK);
}

/* Returns false, with nothing to free, for a site that cannot carry GPU buffers. */
static bool try_site(struct site *site, int size, enum spread spread)
{
    site_init(site, size, spread);
    if (site->layout.most > GPU_MAX_RANKS)
        layout_free(&site->layout);
    return site->layout.size > 0;
}

static int next_size(int size)
{
    return size < 64 || size == GPU_MAX_COMM_RANKS ? size + 1 : size + 24;
}

/* ---- Memory ---- */

static void check_memory(struct proxy_terms terms, int rank, bool is_alone)
{
    const struct layout *layout = terms.layout;
    const struct gpu_geometry own = proxy_geometry_for(terms, rank, is_alone), *geometry = &own;
    const struct gpu_geometry other = proxy_geometry_for(terms, 0, layout->hosts == 1);
    const struct proxy_layout memory = proxy_layout_of(geometry, layout);
    const size_t rail_slot = rail_slot_bytes(geometry);
    REQUIRE(own.channels == other.channels && own.proxy_channels == other.proxy_channels);
    REQUIRE(own.slot_bytes == other.slot_bytes && rail_slot == rail_slot_bytes(&other));
    REQUIRE(own.proxy_slot_bytes == other.proxy_slot_bytes && own.eager_bytes == other.eager_bytes);
    REQUIRE(own.ring_slot_bytes == other.ring_slot_bytes);

    REQUIRE(own.proxy_channels > 0 && own.proxy_channels <= own.channels);
    REQUIRE(own.channels <= least(terms.blocks, PROXY_MOST_CHANNELS));
    REQUIRE(own.eager_bytes >= VECTOR_BYTES && own.eager_bytes <= PROXY_EAGER_BYTES);
    REQUIRE(own.slot_bytes >= CHUNK_GRAIN && own.slot_bytes <= rail_slot);
    REQUIRE(own.proxy_slot_bytes >= CHUNK_GRAIN && own.proxy_slot_bytes <= own.ring_slot_bytes);
    REQUIRE((own.slot_bytes | own.proxy_slot_bytes | own.ring_slot_bytes | rail_slot) % GPU_LINE ==
            0);
    REQUIRE(own.eager_bytes % VECTOR_BYTES == 0 && own.fifo_ends_offset % GPU_LINE == 0);
    REQUIRE(own.region_bytes == own.fifo_ends_offset + all_fifo_ends_bytes(geometry));
    REQUIRE(own.region_bytes <= terms.scratch_bytes || own.slot_bytes == CHUNK_GRAIN);
    REQUIRE(memory.fifos <= PROXY_MAX_FIFOS && memory.pool_rings < 32);

    bool is_taken[GPU_MAX_COMM_RANKS + GPU_MAX_RANKS] = {0};
    for (int peer = 0; peer < layout->size; peer++) {
        const int rail_peer = proxy_rail_peer(geometry, layout, peer);
        if (rail_peer < 0)
            continue;
        const struct gpu_geometry theirs = proxy_geometry_for(terms, peer, is_alone);
        REQUIRE(proxy_rail_peer(&theirs, layout, rank) >= 0 && !is_taken[rail_peer]);
        REQUIRE(rail_fifo_number(geometry, (unsigned)rail_peer, own.channels - 1) < memory.fifos);
        REQUIRE(((size_t)rail_peer + 1) * memory.rail_bytes <= memory.pool_offset);
        is_taken[rail_peer] = true;
    }
}

Test(proxy_layout, all_ranks_cut_their_slots_alike_and_regions_fit_the_scratch)
{
    static const size_t scratches[] = {4 * MIB, 5 * MIB + 12345, USUAL_SCRATCH, 1024 * MIB};
    static const uint32_t blocks[] = {1, 3, 15, GPU_MAX_BLOCKS};
    for (int size = 2; size <= GPU_MAX_COMM_RANKS; size = next_size(size)) {
        for (enum spread spread = 0; spread < SPREADS; spread++) {
            struct site site;
            if (!try_site(&site, size, spread))
                continue;
            for (size_t i = 0; i < 2 * COUNT_OF(scratches) * COUNT_OF(blocks); i++) {
                const struct proxy_terms terms = {&site.layout, blocks[i / 2 % COUNT_OF(blocks)],
                                                  scratches[i / 2 / COUNT_OF(blocks)], i % 2};
                check_memory(terms, size - 1, true);
                check_memory(terms, size / 2, site.layout.hosts == 1);
            }
            layout_free(&site.layout);
        }
    }
}

Test(proxy_layout, two_hosts_of_8_take_at_most_64_mib_of_gpu_and_of_pinned_memory_by_default)
{
    const struct config *config = NULL;
    struct error error = {0};
    struct site site;
    cr_assert_eq(config_load((char *[]){NULL}, NULL, &config, &error), GYRE_OK, "%s", error.text);
    const size_t signals = sizeof(struct gpu_signals) + GPU_LENGTHS * sizeof(uint64_t) +
                           GPU_TRAFFIC_CLASSES * (sizeof(struct gpu_device_ring) +
                                                  USUAL_TIMINGS * sizeof(struct gpu_timing));
    place_evenly(&site, 2, 8);
    const struct layout *layout = &site.layout;
    for (uint32_t i = 0; i < 2 * GPU_MAX_BLOCKS; i++) {
        const struct proxy_terms terms = {layout, 1 + i / 2, config->gpu_scratch, i % 2};
        const struct gpu_geometry own = proxy_geometry_for(terms, 9, false), *geometry = &own;
        REQUIRE(geometry->region_bytes <= 64 * MIB);
        REQUIRE(proxy_layout_of(geometry, layout).pinned_bytes + signals <= 64 * MIB);
    }
    layout_free(&site.layout);
    config_free(config);
}

Test(proxy_layout, each_counterpart_and_each_long_message_gets_4_mib_of_rings_by_default)
{
    for (int i = 0; i < 2 * 31 * 8; i++) {
        struct site site;
        place_evenly(&site, 2 + i / 2 % 31, 1 + i / 2 / 31);
        const struct layout *layout = &site.layout;
        const struct proxy_terms terms = {layout, GPU_MAX_BLOCKS, USUAL_SCRATCH, i % 2};
        const struct gpu_geometry own = proxy_geometry_for(terms, 0, false), *geometry = &own;
        const struct proxy_layout memory = proxy_layout_of(geometry, layout);
        REQUIRE(memory.rail_bytes / 2 >= 4 * MIB);
        REQUIRE(memory.pool_offset == memory.rail_bytes * (size_t)(layout->hosts - 1));
        REQUIRE(memory.ring_bytes * geometry->proxy_channels >= 4 * MIB);
        layout_free(&site.layout);
    }
}

/* ---- Plans ---- */

static uint32_t make_plan(struct gpu_hierarchical_launch *plan, const struct exercise *exercise,
                          const struct gpu_geometry *geometry, struct question *question)
{
    memset(plan, 0xff, sizeof *plan);
    goal_pose(question, exercise, geometry->rank);
    return hierarchical_plan(plan, &question->call, &exercise->site->layout, geometry);
}

static bool has_host(struct gpu_span span, int host, int hosts)
{
    return (host + hosts - span.first) % hosts < span.count;
}

/* How many slots of each chunk a rank gives to that host's, or takes from it. */
static int count_slots(const struct gpu_hierarchical_launch *plan, int host, bool outgoing)
{
    const int first_crossing = plan->scatters && plan->gathers;
    if (!outgoing)
        return first_crossing + has_host(plan->senders, host, plan->hosts);
    if (plan->scatters && !plan->gathers)
        return 1;
    return first_crossing + has_host(plan->receivers, host, plan->hosts) +
           has_host(plan->next, host, plan->hosts);
}

/* The blocks are the caller's, or else cover the message without splitting an element. Returns the
 * longest. */
static size_t check_blocks(const struct gpu_hierarchical_launch *plan, const struct layout *layout,
                           const struct gpu_geometry *geometry, const struct question *question)
{
    const struct call *call = &question->call;
    const size_t bytes = call->desc.count * question->problem.element_bytes;
    const size_t slices = (size_t)plan->rails * (plan->scatters ? plan->hosts : 1);
    if (!plan->is_by_rank) {
        REQUIRE(plan->launch.bytes == bytes && slices * plan->launch.slice_bytes >= bytes);
        REQUIRE(plan->launch.slice_bytes % VECTOR_BYTES == 0);
        return least(plan->launch.slice_bytes, bytes);
    }
    REQUIRE(plan->layers * plan->rails >= layout->most);
    REQUIRE(plan->task_count == (call->desc.call & CALL_VARIED ? layout->size : 0));
    REQUIRE(plan->task_count > 0 || plan->launch.slice_bytes == bytes);
    size_t longest = plan->task_count > 0 ? 0 : bytes;
    for (int rank = 0; rank < plan->task_count; rank++) {
        const struct extent block = (call->in_blocks ? call->in_blocks : call->out_blocks)[rank];
        REQUIRE(plan->tasks[rank].bytes == block.bytes);
        longest = greatest(longest, block.bytes);
    }
    return longest;
}

static void check_plans(const struct exercise *exercise, size_t scratch_bytes)
{
    static struct gpu_hierarchical_launch plans[GPU_MAX_COMM_RANKS];
    static struct question question;
    const struct layout *layout = &exercise->site->layout;
    const struct proxy_terms terms = {layout, GPU_MAX_BLOCKS, scratch_bytes, layout->size % 2};
    uint32_t first_grid = 0;
    for (int rank = 0; rank < layout->size; rank++) {
        const struct gpu_geometry own = proxy_geometry_for(terms, rank, layout->hosts == 1);
        const struct gpu_geometry *geometry = &own;
        struct gpu_hierarchical_launch *plan = &plans[rank];
        const uint32_t grid = make_plan(plan, exercise, geometry, &question);
        const size_t piece = (size_t)plan->launch.piece_vectors * VECTOR_BYTES;
        const size_t longest = check_blocks(plan, layout, geometry, &question);
        first_grid = rank == 0 ? grid : first_grid;
        REQUIRE(grid == first_grid && grid <= geometry->channels && (grid > 0) == (longest > 0));
        REQUIRE(piece > 0 && plan->launch.piece_vectors == plans[0].launch.piece_vectors);
        REQUIRE(plan->chunks == divide_up(longest, piece) * plan->layers);
        REQUIRE(plan->lag == plans[0].lag && plan->slot_pieces == plans[0].slot_pieces);
        REQUIRE(plan->width * piece <= rail_slot_bytes(geometry) && plan->slot_pieces > 0);
        REQUIRE(layout->most == 1 || plan->slot_pieces * piece <= geometry->slot_bytes);
        /* The proxy may hold one credit back. */
        REQUIRE((plan->lag + 1) * (plan->scatters && plan->gathers ? 2 : 1) < RING_SLOTS);
        for (int host = 0; host <= plan->host && plan->local_rank < plan->rails; host++) {
            const int peer = layout_rank(layout, host, plan->local_rank);
            REQUIRE(
                peer > rank ||
                (count_slots(plan, host, true) == count_slots(&plans[peer], plan->host, false) &&
                 count_slots(plan, host, false) == count_slots(&plans[peer], plan->host, true)));
        }
    }
}

Test(proxy_layout, hierarchical_plans_agree_and_their_pieces_fit_the_slots)
{
    static const size_t counts[] = {0, 1, 63, 100003, 4294967311};
    for (int size = 2, turn = 0; size <= GPU_MAX_COMM_RANKS; size = next_size(size)) {
        const uint64_t calls[] = {
            op_desc_call(KIND_ALLREDUCE, GYRE_F8E4M3, GYRE_SUM, 0),
            op_desc_call(KIND_REDUCE, GYRE_F64, GYRE_SUM, size / 2),
            op_desc_call(KIND_REDUCESCATTER, GYRE_BF16, GYRE_SUM, 0),
            op_desc_call(KIND_REDUCESCATTER, GYRE_F32, GYRE_SUM, 0) | CALL_VARIED,
            op_desc_call(KIND_BROADCAST, GYRE_U8, 0, size - 1),
            op_desc_call(KIND_ALLGATHER, GYRE_I16, 0, 0) | (size % 2 ? CALL_VARIED : 0),
            op_desc_call(KIND_ALLTOALL, GYRE_I32, 0, 0)};
        for (enum spread spread = 0; spread < SPREADS; spread++) {
            struct site site;
            if (!try_site(&site, size, spread))
                continue;
            for (size_t c = 0; c < COUNT_OF(counts); c++) {
                const struct exercise exercise = {
                    &site,
                    {.count = counts[c], .call = calls[(size_t)turn++ % COUNT_OF(calls)]},
                    0};
                if (hierarchical_serves(&exercise.desc, &site.layout))
                    check_plans(&exercise, turn % 2 ? 4 * MIB : USUAL_SCRATCH);
            }
            layout_free(&site.layout);
        }
    }
}

Test(proxy_layout, a_small_collective_crosses_the_network_once)
{
    static const enum op_kind kinds[] = {KIND_ALLREDUCE, KIND_REDUCE, KIND_BROADCAST};
    static struct gpu_hierarchical_launch plan;
    static struct question question;
    for (int hosts = 2; hosts <= 32; hosts++) {
        struct site site;
        place_evenly(&site, hosts, 8);
        const struct layout *layout = &site.layout;
        const struct proxy_terms terms = {layout, GPU_MAX_BLOCKS, USUAL_SCRATCH, true};
        const struct gpu_geometry own = proxy_geometry_for(terms, 8, false), *geometry = &own;
        for (size_t i = 0; i < COUNT_OF(kinds); i++) {
            const struct op_desc desc = {.count = 8 * KIB,
                                         .call = op_desc_call(kinds[i], GYRE_BF16, GYRE_SUM, 0)};
            make_plan(&plan, &(struct exercise){&site, desc, 0}, geometry, &question);
            REQUIRE(!plan.scatters && plan.next.count == 0);
        }
        layout_free(&site.layout);
    }
}
