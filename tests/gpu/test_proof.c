/* Peer memory is proved before it is used. Only the emulator can be made to lie about it, so these
 * have a program of their own. Each rank takes a different one of three devices. */
#include "gpu/trial.h"
#include "host/trial.h"
#include "support/process.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct lie {
    char variable[32];
    char value[16];
    bool from_1_to_2; /* only rank 1 is lied to, and only about the memory of rank 2 */
    bool others_hidden;
    int finder;      /* the rank that gives the one warning */
    char reason[64]; /* a part of that, and of the reason in every rank's survey */
    char cause[32];  /* another part */
    char remedy[32];
};

/* NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists before gyre_init */
static struct rig open_under(const struct lie *lie, const struct rank *self)
{
    static const char *const all[] = {"0,1,2", "1,2,0", "2,0,1"}, *const own[] = {"0", "1", "2"};
    CHECK_EQUAL(setenv("EMULATOR_DEVICES", "3", 1), 0);
    CHECK_EQUAL(setenv("CUDA_VISIBLE_DEVICES", (lie->others_hidden ? own : all)[self->rank], 1), 0);
    if (lie->from_1_to_2)
        CHECK_EQUAL(setenv("EMULATOR_IMPORT_FROM", "2", 1), 0);
    if (lie->variable[0] && (self->rank == 1 || !lie->from_1_to_2))
        CHECK_EQUAL(setenv(lie->variable, lie->value, 1), 0);
    CHECK_OK(gyre_init(self->settings));
    return rig_open(self);
}
/* NOLINTEND(concurrency-mt-unsafe) */

static int count_paths(const struct rig *rig, const char *name)
{
    int count = 0;
    for (int peer = 0; peer < rig->size; peer++) {
        const char *path = "";
        gyre_comm_path(rig->comm, peer, GYRE_GPU, &path);
        count += strcmp(path, name) == 0;
    }
    return count;
}

static void use_peer_memory(const struct rank *self)
{
    struct rig rig = open_under(self->argument, self);
    CHECK_EQUAL(count_paths(&rig, "peer"), rig.size - 1);
    gpu_trial_run_both(&rig);
    rig_close(&rig);
    CHECK_OK(gyre_finalize());
}

static void keep_refusal(const gyre_fact *fact, void *text)
{
    if (strcmp(fact->name, "peer") == 0 && strcmp(fact->value, "refused") == 0)
        (void)snprintf(text, BUFSIZ, "%s; %s", fact->reason, fact->remedy);
}

static void check_explanation(const struct lie *lie, const char *text)
{
    char finder[32];
    (void)snprintf(finder, sizeof finder, "at rank %d (", lie->finder);
    CHECK_CONTAINS(text, finder);
    CHECK_CONTAINS(text, lie->reason);
    CHECK_CONTAINS(text, lie->cause);
}

static void do_without_peer_memory(const struct rank *self)
{
    const struct lie *lie = self->argument;
    atomic_int *warnings = self->shared;
    char said[4096] = "", surveyed[BUFSIZ] = "";
    int original = dup(STDERR_FILENO), log = memfd_create("log", 0);
    CHECK_EQUAL(dup2(log, STDERR_FILENO), STDERR_FILENO);
    struct rig rig = open_under(lie, self);
    CHECK_EQUAL(dup2(original, STDERR_FILENO), STDERR_FILENO);
    CHECK(pread(log, said, sizeof said - 1, 0) >= 0);
    for (const char *at = said; (at = strstr(at, "through host memory")); at++) {
        check_explanation(lie, at);
        ++*warnings;
    }
    rank_barrier(self);
    CHECK_EQUAL(*warnings, 1);
    CHECK_EQUAL(count_paths(&rig, "pinned"), rig.size - 1);
    CHECK_OK(
        gyre_comm_survey(rig.comm, (rig.rank + 1) % rig.size, GYRE_GPU, keep_refusal, surveyed));
    check_explanation(lie, surveyed);
    CHECK_CONTAINS(surveyed, lie->remedy);
    gpu_trial_run_both(&rig);
    trial_run_small(self, rig.comm);
    rig_close(&rig);
    CHECK_OK(gyre_finalize());
}

static void run_under(struct lie lie, rank_function *function, const char *rank_1_settings)
{
    rig_run(JOB(function, 3, .manual_init = true, .settings = SMALL_SCRATCH,
                .rank_settings[1] = rank_1_settings, .argument = &lie,
                .argument_bytes = sizeof lie));
}

static void spoil_one_direction(const char *how, const char *reason, const char *cause, int finder)
{
    struct lie lie = {"EMULATOR_IMPORT", .from_1_to_2 = true, .finder = finder};
    (void)snprintf(lie.value, sizeof lie.value, "%s", how);
    (void)snprintf(lie.reason, sizeof lie.reason, "%s", reason);
    (void)snprintf(lie.cause, sizeof lie.cause, "%s", cause);
    (void)snprintf(lie.remedy, sizeof lie.remedy,
                   strcmp(cause, "ACS") == 0 ? "iommu=pt" : "nvidia-smi topo");
    run_under(lie, do_without_peer_memory, NULL);
}

Test(proof, honest_peer_memory_is_used_across_devices)
{
    run_under((struct lie){0}, use_peer_memory, NULL);
}

Test(proof, memory_that_maps_but_is_not_shared_is_caught)
{
    run_under((struct lie){"EMULATOR_IMPORT", "private", .reason = "never arrived"},
              do_without_peer_memory, NULL);
}

Test(proof, one_false_mapping_takes_the_path_from_all)
{
    spoil_one_direction("private", "rank 1 wrote to its GPU never arrived", "ACS", 2);
}

Test(proof, one_failed_import_takes_the_path_from_all)
{
    spoil_one_direction("fail", "cannot map the memory of rank 2", "NVLink or PCIe", 1);
}

Test(proof, the_drivers_word_against_peer_access_is_taken)
{
    run_under((struct lie){"EMULATOR_PEER_ACCESS", "0", .reason = "no peer access"},
              do_without_peer_memory, NULL);
}

Test(proof, one_ranks_setting_takes_the_path_from_all)
{
    run_under((struct lie){.finder = 1, .reason = "GYRE_GPU_PEER", .remedy = "NCCL_P2P_DISABLE"},
              do_without_peer_memory, "gpu_peer=off log=info");
}

/* The first host lacks peer memory, and with the variant 1 also pinned memory that can be shared.
 */
static void differ_by_host(const struct rank *self)
{
    struct rig rig = rig_open(self);
    const char *path = "", *fallback = self->variant ? "relay" : "pinned";
    CHECK_OK(gyre_comm_path(rig.comm, rig.rank ^ 1, GYRE_GPU, &path));
    CHECK_TEXT(path, rig.rank < 2 ? fallback : "peer");
    gpu_trial_run_both(&rig);
    rig_close(&rig);
}

Test(proof, a_host_that_lacks_a_path_does_not_take_it_from_another)
{
    static const char *const no_sharing[] = {"EMULATOR_HOST_NUMA=0", NULL};
    for (int lacks_both = 0; lacks_both < 2; lacks_both++)
        rig_run(JOB(differ_by_host, 4, .hosts = "aabb", .settings = SMALL_SCRATCH,
                    .rank_settings[1] = "gpu_peer=off", .variant = lacks_both,
                    .environment = lacks_both ? no_sharing : NULL));
}

/* These take no way through the library that the others do not. */
#if !UNDER_SANITIZER

Test(proof, ranks_that_see_only_their_own_device_use_peer_memory)
{
    run_under((struct lie){.others_hidden = true}, use_peer_memory, NULL);
}

Test(proof, dropped_writes_of_one_pair_take_the_path_from_all)
{
    spoil_one_direction("drop", "rank 1 wrote to its GPU never arrived", "ACS", 2);
}

Test(proof, wrong_reads_of_one_pair_take_the_path_from_all)
{
    spoil_one_direction("unreadable", "read from the GPU of rank 2 was wrong", "ACS", 1);
}

Test(proof, corrupted_writes_of_one_pair_take_the_path_from_all)
{
    spoil_one_direction("corrupt", "rank 1 wrote to its GPU was corrupted", "ACS", 2);
}

#endif
