/* GPU collectives match in the order in which the host issues them: in graphs, across streams,
 * and beside the host's collectives. */
#include "gpu/trial.h"
#include "host/trial.h"
#include "messages/gpu_payload.h"

#include "base/util.h"
#include "support/process.h"

enum {
    STEP_TRIALS = 3, /* odd, so that each of them meets both LL buffers */
    EAGER_RANK = 0
};

static void enqueue_step(const struct gpu_trial trials[STEP_TRIALS])
{
    for (int i = 0; i < STEP_TRIALS; i++)
        gpu_trial_enqueue(&trials[i]);
}

static void launch_step(const struct gpu_trial trials[STEP_TRIALS], CUgraphExec graph)
{
    const struct rig *rig = trials[0].rig;
    if (rig->rank == EAGER_RANK)
        enqueue_step(trials);
    else
        CHECK_CUDA(cuGraphLaunch(graph, rig->stream));
}

static void replay_on_changing_inputs(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial trials[STEP_TRIALS] = {
        GPU_TRIAL(rig_scale(8192, 300), GYRE_BF16, GYRE_SUM, .aligned = true, .seed = 10000),
        gpu_trial_large(&rig, 20000), GPU_TRIAL(61, GYRE_I64, GYRE_MAX, .seed = 30000)};
    for (int i = 0; i < STEP_TRIALS; i++)
        gpu_trial_prepare(&trials[i], &rig);
    rig_begin_capture(&rig);
    enqueue_step(trials);
    CUgraphExec graph = rig_end_capture(&rig);

    size_t steps = rig_scale(1000, 48 / (size_t)rig.size);
    for (size_t step = 0; step < steps; step++) {
        for (int i = 0; i < STEP_TRIALS; i++)
            gpu_trial_refill(&trials[i]);
        if (rig.rank == rig.size - 1 && step % 5 == 1)
            process_sleep_ms(1);
        /* Now and then the replays follow each other with no pause. */
        for (int burst = step % 16 == 2 ? 4 : 1; burst > 0; burst--)
            launch_step(trials, graph);
        for (int i = 0; i < STEP_TRIALS; i++)
            gpu_trial_check(&trials[i]);
    }
    CHECK_OK(gyre_comm_status(rig.comm));
    for (int i = 0; i < STEP_TRIALS; i++)
        gpu_trial_discard(&trials[i]);
    rig_destroy_graph(&rig, graph);
    rig_close(&rig);
}

/* The time limit is for a GPU without MPS, where processes take turns. */
#define REPLAYS_STAY_RIGHT(name, ...)                                                              \
    Test(replay, name##_stay_right_with_one_late_and_one_eager)                                    \
    {                                                                                              \
        rig_run(JOB(replay_on_changing_inputs, __VA_ARGS__, .timeout_ms = 240000));                \
    }

REPLAYS_STAY_RIGHT(two_processes, 2)
REPLAYS_STAY_RIGHT(four_processes, 4)
REPLAYS_STAY_RIGHT(eight_processes, 8)
REPLAYS_STAY_RIGHT(four_threads, 4, .threads = 4)
REPLAYS_STAY_RIGHT(eight_threads, 8, .threads = 8)

/* Rank 0's first stream is held up, so unordered calls on the others would overtake it, and meet
 * a peer's call of another count. */
static void alternate_between_streams(struct rig *rig)
{
    CUstream streams[] = {rig->stream, app_create_stream(), NULL};
    struct gpu_trial trials[9];
    for (unsigned i = 0; i < COUNT_OF(trials); i++) {
        trials[i] = i % 4 == 1 ? gpu_trial_large(rig, i) : gpu_trial_small(i);
        trials[i].count += i;
        gpu_trial_prepare(&trials[i], rig);
    }
    struct hold hold;
    if (rig->rank == 0)
        hold_begin(&hold, streams[0]);
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        CUstream stream = streams[i * (size_t)(rig->rank + 1) % COUNT_OF(streams)];
        CHECK_OK(gpu_trial_submit(&trials[i], GYRE_OPTS(.memory = GYRE_GPU, .stream = stream)));
    }
    process_sleep_ms(20); /* time for the overtaking */
    hold_release(&hold);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        CHECK_CUDA(cuStreamSynchronize(streams[i]));
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        gpu_trial_verify(&trials[i]);
    CHECK_CUDA(cuStreamDestroy(streams[1]));
}

static void follow_a_stream_that_is_gone(struct rig *rig)
{
    struct gpu_trial first = gpu_trial_small(1);
    gpu_trial_prepare(&first, rig);
    CUstream stream = app_create_stream();
    CHECK_OK(gpu_trial_submit(&first, GYRE_OPTS(.memory = GYRE_GPU, .stream = stream)));
    CHECK_CUDA(cuStreamDestroy(stream));
    gpu_trial_run(gpu_trial_large(rig, 2), rig);
    gpu_trial_verify(&first);
}

static void change_streams(const struct rank *self)
{
    struct rig rig = rig_open(self);
    alternate_between_streams(&rig);
    follow_a_stream_that_is_gone(&rig);
    rig_close(&rig);
}

Test(order, eager_calls_keep_their_order_across_streams)
{
    rig_run(JOB(change_streams, 2));
}

/* Each rank enqueues the GPU's collective on another side of the host's, which blocks. */
static void interleave_host_and_gpu(const struct rank *self)
{
    struct rig rig = rig_open(self);
    for (unsigned step = 0; step < rig_scale(60, 6); step++) {
        struct gpu_trial trial = step % 3 ? gpu_trial_small(step) : gpu_trial_large(&rig, step);
        gpu_trial_prepare(&trial, &rig);
        bool gpu_first = (step + (unsigned)rig.rank) % 2;
        if (gpu_first)
            gpu_trial_enqueue(&trial);
        trial_run(TRIAL(step % 4 ? 50 : 50000, GYRE_F16, GYRE_SUM, .seed = step), self, rig.comm);
        if (!gpu_first)
            gpu_trial_enqueue(&trial);
        gpu_trial_verify(&trial);
    }
    rig_close(&rig);
}

Test(order, host_and_gpu_collectives_are_ordered_apart)
{
    rig_run(JOB(interleave_host_and_gpu, 3));
}

enum {
    STEPS = 4,
    MESSAGE_BYTES = 100
};

/* A collective and a message in a ring, which look alike in all steps but for their data. */
struct step {
    struct gpu_trial trial;
    struct gpu_step ring;
    CUgraphExec graph; /* or NULL */
};

static void enqueue_on(struct rig *rig, const struct step *step, CUstream stream)
{
    CUstream usual = rig->stream;
    rig->stream = stream;
    gpu_trial_enqueue(&step->trial);
    CHECK_OK(gyre_group_begin());
    gpu_step_enqueue(&step->ring, 0);
    CHECK_OK(gyre_group_end(NULL));
    rig->stream = usual;
}

/* Each step has a stream of its own. Rank r holds up that of step `held` + r, so that steps which
 * did not wait for each other would meet the wrong ones. */
static void issue_steps(struct rig *rig, struct step *steps, const CUstream *streams, int held)
{
    struct hold hold;
    for (int i = 0; i < STEPS; i++) {
        gpu_trial_refill(&steps[i].trial);
        gpu_step_refill(&steps[i].ring);
    }
    for (int i = 0; i < STEPS; i++) {
        if (i == (held + rig->rank) % STEPS)
            hold_begin(&hold, streams[i]);
        if (steps[i].graph)
            CHECK_CUDA(cuGraphLaunch(steps[i].graph, streams[i]));
        else
            enqueue_on(rig, &steps[i], streams[i]);
    }
    process_sleep_ms(20); /* time for the overtaking */
    CHECK_STATUS(gyre_comm_idle(rig->comm), GYRE_PENDING);
    hold_release(&hold);
    for (int i = 0; i < STEPS; i++)
        CHECK_CUDA(cuStreamSynchronize(streams[i]));
    for (int i = 0; i < STEPS; i++) {
        gpu_trial_check(&steps[i].trial);
        gpu_step_check(&steps[i].ring);
    }
}

static void mix_graphs_and_eager_calls(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct step steps[STEPS] = {0};
    CUstream streams[STEPS];
    for (unsigned i = 0; i < STEPS; i++) {
        streams[i] = app_create_stream();
        steps[i].trial = gpu_trial_small(100 * i);
        gpu_trial_prepare(&steps[i].trial, &rig);
        steps[i].ring = gpu_step_prepare(&rig, MESSAGE_BYTES, 100 * i);
    }
    /* Eager, graph, graph, eager; then without the graphs; then with new ones. */
    for (int generation = 0; generation < 2; generation++) {
        for (int i = 1; i <= 2; i++) {
            rig_begin_capture(&rig);
            enqueue_on(&rig, &steps[i], rig.stream);
            steps[i].graph = rig_end_capture(&rig);
        }
        for (int held = 0; held < STEPS; held++)
            issue_steps(&rig, steps, streams, held);
        for (int i = 1; i <= 2; i++) {
            rig_destroy_graph(&rig, steps[i].graph);
            steps[i].graph = NULL;
        }
        issue_steps(&rig, steps, streams, 0);
    }
    for (int i = 0; i < STEPS; i++) {
        gpu_trial_discard(&steps[i].trial);
        gpu_step_verify(&steps[i].ring);
        CHECK_CUDA(cuStreamDestroy(streams[i]));
    }
    rig_close(&rig);
}

Test(order, graph_launches_and_eager_calls_keep_their_order_across_streams)
{
    rig_run(JOB(mix_graphs_and_eager_calls, 2));
}

/* The eager call is still held up when the first graph is captured and launched. */
static void capture_behind_an_eager_call(const struct rank *self)
{
    struct rig rig = rig_open(self);
    struct gpu_trial eager = gpu_trial_small(1), captured = gpu_trial_small(2);
    gpu_trial_prepare(&eager, &rig);
    gpu_trial_prepare(&captured, &rig);
    CUstream aside = app_create_stream();
    struct hold hold;
    if (rig.rank == 0)
        hold_begin(&hold, aside);
    CHECK_OK(gpu_trial_submit(&eager, GYRE_OPTS(.memory = GYRE_GPU, .stream = aside)));
    CHECK_CUDA(cuStreamBeginCapture(rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_trial_enqueue(&captured);
    CUgraphExec graph = app_end_capture(rig.stream);
    CHECK_CUDA(cuGraphLaunch(graph, rig.stream));
    process_sleep_ms(20); /* time for the overtaking */
    hold_release(&hold);
    gpu_trial_verify(&captured);
    gpu_trial_verify(&eager);
    rig_destroy_graph(&rig, graph);
    CHECK_CUDA(cuStreamDestroy(aside));
    rig_close(&rig);
}

Test(order, the_first_graph_follows_an_eager_call_from_before_its_capture)
{
    rig_run(JOB(capture_behind_an_eager_call, 2));
}

static void count_nodes(const struct rank *self)
{
    enum {
        CALLS = 50
    };
    struct rig rig = rig_open(self);
    CUgraph graph = NULL;
    size_t nodes = 0;
    rig_begin_capture(&rig);
    for (int i = 0; i < CALLS; i++)
        CHECK_OK(gyre_barrier(rig.comm, GPU_OPTS(&rig, )));
    CHECK_CUDA(cuStreamEndCapture(rig.stream, &graph));
    CHECK_CUDA(cuGraphGetNodes(graph, NULL, &nodes));
    CHECK_EQUAL(nodes, CALLS + 2);
    CHECK_CUDA(cuGraphDestroy(graph));
    rig_close(&rig);
}

Test(order, a_graph_has_two_nodes_for_it_however_many_calls_it_has)
{
    rig_run(JOB(count_nodes, 1));
}

/* ---- Sends before their receives ---- */

static void send_all_first(const struct rank *self)
{
    enum {
        SENDS = 64
    };
    struct rig rig = rig_open(self);
    struct gpu_payload sent[SENDS], received[SENDS];
    const int peer = rig.rank ^ 1;
    for (unsigned i = 0; i < SENDS; i++) {
        size_t bytes = i % 2 ? (size_t)self->variant : i;
        sent[i] = gpu_payload_create(&rig, bytes, 2 * i + (unsigned)rig.rank);
        received[i] = gpu_payload_create_blank(&rig, bytes + i % 3 * 4 * KIB);
    }
    for (int turn = 0; turn < 2; turn++) {
        for (int i = 0; i < SENDS; i++)
            CHECK_OK(gpu_payload_send(&sent[i], peer, i, NULL));
        rig_synchronize(&rig);
        rank_barrier(self);
        if (turn == 1 && rig.rank == 0)
            rig_destroy_comm(&rig);
        for (int i = 0; i < SENDS && rig.comm; i++)
            CHECK_OK(gpu_payload_receive(&received[i], peer, i, NULL));
        for (unsigned i = 0; i < SENDS; i++)
            gpu_payload_check(&received[i], sent[i].bytes, 2 * i + (unsigned)peer);
    }
    rig_close(&rig);
}

Test(order, sixty_four_small_sends_complete_before_their_receives)
{
    rig_run(JOB(send_all_first, 2, .variant = 1024));
    rig_run(JOB(send_all_first, 2, .variant = 512, .hosts = "ab"));
}
