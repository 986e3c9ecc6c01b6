/* The ranks' reports of their reach: making this rank's, taking the others', and passing them on.
 */
#include "core/comm/shrink/consensus_peer.h"

/* A rank is often counted out before the reports of it have got far, and they then go no further.
 */
#define PAUSE_BEFORE_SPREADING (2 * MILLISECOND)

enum {
    REPORT_BYTES_LIMIT = sizeof(uint16_t) + sizeof(uint32_t) + REACH_BYTES_LIMIT
};

/* ---- Sending ---- */

static void send_head(const struct consensus *consensus, const struct consensus_peer *only,
                      const struct writer *head)
{
    for_each_counted (them, consensus) {
        if (them->outward && (!only || them == only))
            wire_post(them->outward, FRAME_REACH, head);
    }
}

static void send_reports(const struct consensus *consensus, const struct consensus_peer *only,
                         const struct rank_set *ranks)
{
    HEAD_WRITER(head);
    for_each_in_set (rank, ranks, consensus->cstate->size) {
        if (writer_size(&head) + REPORT_BYTES_LIMIT > FRAME_HEAD_LIMIT) {
            send_head(consensus, only, &head);
            head.at = head.start;
        }
        write_u16(&head, (uint16_t)rank);
        write_u32(&head, consensus->peers[rank].version);
        reach_write(&head, &consensus->peers[rank].reach);
    }
    if (writer_size(&head) > 0)
        send_head(consensus, only, &head);
}

void consensus_peer_send_reports(const struct consensus_peer *them)
{
    const struct consensus *consensus = them->consensus;
    struct rank_set ranks = consensus->is_sparse ? consensus->reporters : (struct rank_set){0};
    rank_set_add(&ranks, consensus->cstate->rank);
    send_reports(consensus, them, &ranks);
}

void consensus_spread_reports(struct consensus *consensus)
{
    if (consensus->state == CONSENSUS_RUNNING)
        send_reports(consensus, NULL, &consensus->unsent);
    consensus->unsent = (struct rank_set){0};
}

static void on_spreading_due(struct loop_timer *timer)
{
    struct consensus *consensus = container_of(timer, struct consensus, spreading);
    consensus_spread_reports(consensus);
    consensus_proceed(consensus);
}

/* ---- Keeping ---- */

static bool is_news(const struct consensus *consensus, int rank, const struct reach_map *map)
{
    const struct reach_map *known = &consensus->peers[rank].reach;
    return known->awaits_idle != map->awaits_idle ||
           reach_differs(known, map, &consensus->proposal.out, REACH_QUIET);
}

static void keep(struct consensus *consensus, int rank, const struct reach_map *map)
{
    struct reach_map *known = &consensus->peers[rank].reach;
    if (reach_differs(known, map, &(struct rank_set){0}, REACH_CUT))
        consensus->steady_ticks = 0;
    *known = *map;
    if (map->count > 0 || map->awaits_idle)
        rank_set_add(&consensus->reporters, rank);
    consensus->search.known_levels = 0;
}

void consensus_forget_reports(struct consensus *consensus)
{
    int own = consensus->cstate->rank;
    for_each_in_set (rank, &consensus->reporters, consensus->cstate->size) {
        if (rank == own || consensus->is_sparse)
            consensus->peers[rank].reach = (struct reach_map){0};
    }
    if (consensus->is_sparse)
        consensus->reporters = (struct rank_set){0};
    consensus->unsent = (struct rank_set){0};
    consensus->peers[own].version++;
    consensus->search.known_levels = 0;
}

bool consensus_on_reports(struct consensus_peer *them, struct reader *head)
{
    struct consensus *consensus = them->consensus;
    const struct comm_state *cstate = consensus->cstate;
    while (head->at < head->end) {
        struct reach_map map;
        int rank = read_u16(head);
        uint32_t version = read_u32(head);
        reach_read(head, &map, cstate->size);
        if (head->broken || rank >= cstate->size || (rank != them->rank && !consensus->is_sparse))
            return false;
        them->reported |= rank == them->rank;
        if (rank == cstate->rank || version < consensus->peers[rank].version)
            continue;
        consensus->peers[rank].version = version;
        if (consensus->is_sparse && is_news(consensus, rank, &map))
            rank_set_add(&consensus->unsent, rank);
        keep(consensus, rank, &map);
    }
    if (!consensus->is_sparse)
        consensus_proceed(consensus);
    else if (consensus->state == CONSENSUS_RUNNING && !loop_timer_is_running(&consensus->spreading))
        loop_timer_after(cstate->loop, &consensus->spreading, PAUSE_BEFORE_SPREADING,
                         on_spreading_due);
    return true;
}

/* ---- This rank's ---- */

static bool awaits_idle(const struct consensus *consensus)
{
    bool any = false;
    for_each_counted (them, consensus)
        any |= consensus_peer_calls_back(them) && them->said == SAID_NOTHING &&
               consensus_peer_reach(them) < REACH_FAILED;
    return any && consensus->is_sparse && consensus_knows_of_cut(consensus);
}

/* A rank that is cut off blames nobody, and so does no harm if the network mends just then. Those
 * that are cut off with it, but are not its neighbours, must still learn that its links are down.
 */
void consensus_publish_reach(struct consensus *consensus)
{
    int own = consensus->cstate->rank;
    struct reach_map map = {.awaits_idle = awaits_idle(consensus)};
    bool may_blame = !consensus_is_cut_off(consensus);
    for_each_counted (them, consensus) {
        enum reach_level reach = consensus_peer_reach(them);
        if (reach == REACH_CUT && !may_blame)
            reach = them->failed || consensus->is_sparse ? REACH_FAILED : REACH_QUIET;
        reach_add(&map, them->rank, reach);
    }
    if (!is_news(consensus, own, &map))
        return;
    keep(consensus, own, &map);
    consensus->peers[own].version++;
    rank_set_add(&consensus->unsent, own);
    consensus_spread_reports(consensus);
}
