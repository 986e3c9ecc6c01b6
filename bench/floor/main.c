/* The least that an operation has to do, as a driver: hear from every rank, and touch its data. */
#include "base/dtype.h"
#include "base/util.h"
#include "bench/cells.h"
#include "bench/floor/signal.h"
#include "bench/job.h"
#include "cli/common/say.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "Usage: gyre run -n N bench-floor OP [OPTION...]\n"
    "\n"
    "Times the machine, not a library. barrier exchanges a flag: in GPU memory, in shared memory,\n"
    "or with --transport tcp over loopback. The other operations only read and write each rank's\n"
    "own buffers once: by a copy, or for a reduction on the host by c = a + b in f32.\n"
    "With --memory gpu --transport shm the flag, and an all-reduce's traffic, go through pinned "
    "host\n"
    "memory, as they must without peer memory.\n";

static struct {
    const struct signal *signal;
    bool crowded;
    float *addend; /* stands for another rank's input */
} self;

void signal_relax(void)
{
    if (self.crowded)
        sched_yield();
}

static const struct signal *signal_for(const struct options *options)
{
#if FLOOR_HAS_GPU
    if (options->memory == MEMORY_GPU)
        return options->transport ? &pinned_signal : &gpu_signal;
#endif
    return options->transport && strcmp(options->transport, "tcp") == 0 ? &tcp_signal : &shm_signal;
}

/* Binds the thread to a core of its own, as MPI's launchers do, so that no two spin on one.
 * Returns false if there are too few. */
static bool take_core(const struct rank *rank)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || rank->size > CPU_COUNT(&cores))
        return false;
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && seen++ != rank->rank)
            CPU_CLR(core, &cores);
    return sched_setaffinity(0, sizeof cores, &cores) == 0;
}

static float *make_addend(const struct rank *rank)
{
    size_t bytes = round_up(cells_most_bytes(rank->options, rank->size, MODE_COUNT) + 1, 4 * KIB);
    float *addend = aligned_alloc(4 * KIB, bytes);
    if (!addend)
        say_fatal("no memory for a buffer of %zu bytes; try smaller --sizes", bytes);
    /* Pages that were never written would all be the same one, and stay in the cache. */
    for (size_t i = 0; i < bytes / sizeof *addend; i++)
        addend[i] = 1;
    return addend;
}

static void open_rank(struct rank *rank)
{
    gyre_driver_join(rank, false);
    if (rank->size > SIGNAL_MOST_RANKS)
        say_misuse("this takes at most %d ranks", SIGNAL_MOST_RANKS);
    self.signal = signal_for(rank->options);
    self.signal->open(rank);
    if (!rank->stream) {
        self.crowded = !take_core(rank);
        self.addend = make_addend(rank);
    }
}

static void close_rank(struct rank *rank)
{
    free(self.addend);
    self.signal->close(rank);
    require_ok(gyre_comm_destroy(rank->comm));
}

/* Written in vectors, so that the floor does not depend on the build's optimisation level. */
typedef float vector __attribute__((vector_size(32), may_alias));

#ifdef __x86_64__
__attribute__((target("avx")))
#endif
static void
add_vectors(vector *sum, const vector *first, const vector *second, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] = first[i] + second[i];
}

static void add(float *sum, const float *first, const float *second, size_t count)
{
    size_t width = sizeof(vector) / sizeof(float);
    size_t done = round_down(count, width);
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx"))
        done = 0;
#endif
    if (done)
        add_vectors((vector *)sum, (const vector *)first, (const vector *)second, done / width);
    for (size_t i = done; i < count; i++)
        sum[i] = first[i] + second[i];
}

static void touch_buffers(const struct rank *rank, const struct call *call)
{
    size_t block_bytes = call->count * dtype_bytes(call->dtype);
    size_t in_bytes = call_input_blocks(call) * block_bytes;
    size_t out_bytes = call_output_blocks(call) * block_bytes;
    if (!rank->stream && operations[call->kind].reduces) {
        add(call->out, call->in, self.addend, out_bytes / sizeof(float));
        return;
    }

    /* A copy reads and writes each byte, so half of the two sizes makes the same traffic. In place
     * the buffer is only read or only written, and its one half goes to the other. */
    size_t bytes = (in_bytes + out_bytes) / 2;
    char *to = call->out;
    if (operations[call->kind].in_place) {
        bytes = out_bytes / 2;
        to += bytes;
    }
    if (rank->stream)
        device_copy(rank->stream, to, call->in, greatest(bytes, 1));
    else
        memcpy(to, call->in, bytes);
}

static void call_floor(struct rank *rank, const struct call *call)
{
    if (call->kind == OPERATION_BARRIER)
        self.signal->exchange(rank);
    else if (self.signal->move)
        self.signal->move(rank, call);
    else
        touch_buffers(rank, call);
}

static const char *transport(struct rank *rank)
{
    (void)rank;
    return self.signal->path;
}

static void check_options(const struct options *options)
{
    options_refuse_shaped(options);
    if (options->ranks || options->memory == MEMORY_AUTO)
        say_misuse("this needs a launcher, and --memory host or gpu");
    if (options->buffers == BUFFERS_ALLOC || options->mode == MODE_CREATE)
        say_misuse("there is no floor for --buffers alloc or --mode create");
    if (options->transport && strcmp(options->transport, "rdma") == 0)
        say_misuse("there is no floor for RDMA");
    if (options->memory == MEMORY_GPU && options->transport) {
        size_t known = options_include(options, OPERATION_ALLREDUCE) +
                       options_include(options, OPERATION_BARRIER);
        if (strcmp(options->transport, "shm") != 0 || known < options->operation_count)
            say_misuse("with GPU memory --transport takes only shm, for allreduce and barrier");
    }
    if (options->memory == MEMORY_HOST && options->dtype != GYRE_F32)
        say_misuse("on the host this adds only f32");
}

int main(int argc, char **argv)
{
    say_as("bench-floor");
    struct options options = options_parse(argc, argv, introduction);
    check_options(&options);

    const struct driver driver = {
        .name = "floor",
        .is_floor = true,
        .init = gyre_driver.init,
        .finalize = gyre_driver.finalize,
        .open = open_rank,
        .close = close_rank,
        .agree = gyre_driver_agree,
        .call = call_floor,
        .transport = transport,
    };
    return job_run(&driver, options);
}
