/* The table of kernels, which gives their enum, their entry points in kernels/kernels.cu, and the
 * names by which device.c loads them. C and CUDA C++ both read this. */
#pragma once

/* A row is SET(id, name, KERNEL or EARLY_KERNEL, most threads, arguments, body), and makes
 * KERNEL_id. SET says which dtypes have an entry point: one serves them all (UNTYPED), each has its
 * own (TYPED), or each that norm_takes has (NORM). `t` is the dtype's name. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): some arguments are types */
#define KERNEL_TABLE(UNTYPED, TYPED, NORM, t)                                                      \
    UNTYPED(PROBE, probe, KERNEL, GPU_MAX_RANKS, gpu_launch, prove_peer_memory)                    \
    UNTYPED(DETACH, detach, KERNEL, 32, gpu_launch, set_detached)                                  \
    UNTYPED(MESSAGES, messages, KERNEL, BLOCK_THREADS, gpu_message_launch, move_messages)          \
    UNTYPED(BLOCKS, blocks, KERNEL, BLOCK_THREADS, MoveLaunch, move_blocks)                        \
    UNTYPED(WIDE_BLOCKS, wide_blocks, KERNEL, BLOCK_THREADS, WideMoveLaunch, move_blocks)          \
    UNTYPED(HIERARCHICAL, hierarchical_steps, KERNEL, BLOCK_THREADS, HierarchicalLaunch,           \
            hierarchical)                                                                          \
    UNTYPED(WIDE_HIERARCHICAL, wide_hierarchical_steps, KERNEL, BLOCK_THREADS,                     \
            WideHierarchicalLaunch, hierarchical)                                                  \
    UNTYPED(SMALL_MOVE, small_move, KERNEL, BLOCK_THREADS, gpu_launch, move_ll_packets)            \
    UNTYPED(LARGE_MOVE, large_move, KERNEL, BLOCK_THREADS, gpu_large_launch, run_large<Verbatim>)  \
    UNTYPED(SMALL_BROADCAST, small_broadcast, KERNEL, BLOCK_THREADS, gpu_launch,                   \
            reduce_ll_packets<Verbatim>)                                                           \
    UNTYPED(SMALL_DISPATCH, small_dispatch, KERNEL, BLOCK_THREADS, gpu_launch,                     \
            dispatch_ll_packets)                                                                   \
    UNTYPED(LARGE_DISPATCH, large_dispatch, KERNEL, BLOCK_THREADS, gpu_launch, dispatch_slots)     \
    UNTYPED(COPY_LIST, copy_list, KERNEL, BLOCK_THREADS, gpu_copy_list_launch, run_copy_list)      \
    UNTYPED(MOE_END_SEND, moe_end_send, KERNEL, BLOCK_THREADS, gpu_moe_launch, end_send)           \
    UNTYPED(MOE_UNPACK, moe_unpack, KERNEL, BLOCK_THREADS, gpu_moe_launch, unpack_tokens)          \
    UNTYPED(MOE_RETURN, moe_return, KERNEL, BLOCK_THREADS, gpu_moe_launch, pack_results)           \
    NORM(MOE_PACK, moe_pack_##t, KERNEL, BLOCK_THREADS, gpu_moe_launch, pack_tokens<format_##t>)   \
    NORM(MOE_SUM, moe_sum_##t, KERNEL, BLOCK_THREADS, gpu_moe_launch, sum_results<format_##t>)     \
    TYPED(SMALL, small_##t, KERNEL, BLOCK_THREADS, gpu_launch, reduce_ll_packets<format_##t>)      \
    TYPED(LARGE, large_##t, KERNEL, BLOCK_THREADS, gpu_large_launch, run_large<format_##t>)        \
    NORM(NORM_ROWS, norm_rows_##t, KERNEL, BLOCK_THREADS, gpu_launch,                              \
         (normalise_rows<format_##t, true>))                                                       \
    NORM(NORM_RAGGED, norm_ragged_##t, KERNEL, BLOCK_THREADS, gpu_launch,                          \
         (normalise_rows<format_##t, false>))                                                      \
    NORM(NORM_CAST, norm_cast_##t, KERNEL, BLOCK_THREADS, gpu_launch,                              \
         (normalise_rows<format_##t, true, false>))                                                \
    REG_TILE_ROWS(NORM, ONE_SHOT, one_shot_##t, format_##t, OneShot)                               \
    REG_TILE_ROWS(NORM, ONE_SHOT_PAIR, one_shot_pair_##t, format_##t, OneShotPair)                 \
    REG_TILE_ROWS(NORM, TWO_SHOT, two_shot_##t, format_##t, TwoShot)

/* The rows of one algorithm of kernels/allreduce/ll_reg.cuh. */
#define REG_TILE_ROWS(NORM, ID, name, Format, Way)                                                 \
    NORM(SUM_##ID, sum_##name, EARLY_KERNEL, BLOCK_THREADS, gpu_launch,                            \
         sum_reg_tiles<Way<Format>>)                                                               \
    NORM(UNALIGNED_##ID, unaligned_##name, EARLY_KERNEL, BLOCK_THREADS, gpu_launch,                \
         sum_unaligned<Way<Format>>)                                                               \
    NORM(RMSNORM_BLOCK_##ID, rmsnorm_block_##name, EARLY_KERNEL, BLOCK_THREADS, gpu_launch,        \
         (normalise_columns<Format, Way<Format>, BlockSquares>))                                   \
    NORM(RMSNORM_LL_##ID, rmsnorm_ll_##name, EARLY_KERNEL, BLOCK_THREADS, gpu_launch,              \
         (normalise_columns<Format, Way<Format>, LlSquares>))                                      \
    NORM(RMSNORM_CLUSTER_##ID, rmsnorm_cluster_##name, EARLY_KERNEL, BLOCK_THREADS, gpu_launch,    \
         (normalise_in_clusters<Format, Way<Format>>))
/* NOLINTEND(bugprone-macro-parentheses) */

enum gpu_kernel {
    KERNEL_NONE, /* the job only marks the stream */
#define ROW(id, ...) KERNEL_##id,
    KERNEL_TABLE(ROW, ROW, ROW, )
#undef ROW
    KERNEL_KINDS
};
/* clang-format on */
