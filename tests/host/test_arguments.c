/* Bad arguments get a clear error and leave everything as it was. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK_INVALID(call, word)                                                                  \
    (CHECK_STATUS(call, GYRE_ERR_INVALID), CHECK_CONTAINS(gyre_last_error(), word))

static void refuse_bad_reductions(gyre_comm *comm, const gyre_opts *opts)
{
    float in[8] = {0};
    float out[8] = {0};
    CHECK_INVALID(gyre_allreduce(NULL, in, out, 4, GYRE_F32, GYRE_SUM, opts), "comm");
    CHECK_INVALID(gyre_allreduce(comm, NULL, out, 4, GYRE_F32, GYRE_SUM, opts), "NULL");
    CHECK_INVALID(gyre_allreduce(comm, in, NULL, 4, GYRE_F32, GYRE_SUM, opts), "NULL");
    CHECK_INVALID(gyre_allreduce(comm, in, out, 4, (gyre_dtype)15, GYRE_SUM, opts), "dtype");
    CHECK_INVALID(gyre_allreduce(comm, in, out, 0, (gyre_dtype)-1, GYRE_SUM, opts), "dtype");
    CHECK_INVALID(gyre_allreduce(comm, in, out, 4, GYRE_F32, (gyre_op)8, opts), "8");
    CHECK_INVALID(gyre_allreduce(comm, in, out, 4, GYRE_F32, (gyre_op)-1, opts), "-1");
    CHECK_INVALID(gyre_allreduce(comm, in, in, SIZE_MAX / 4 + 2, GYRE_F32, GYRE_SUM, opts),
                  "overflow");
    CHECK_INVALID(gyre_allreduce(comm, in, in, SIZE_MAX, GYRE_U8, GYRE_SUM, opts), "overflow");
    CHECK_INVALID(gyre_allreduce(comm, in, in + 3, 4, GYRE_F32, GYRE_SUM, opts), "overlap");
    CHECK_INVALID(gyre_allreduce(comm, in + 3, in, 4, GYRE_F32, GYRE_SUM, opts), "overlap");
    CHECK_INVALID(gyre_allreduce(comm, (char *)in + 1, out, 4, GYRE_F32, GYRE_SUM, opts), "align");
    CHECK_INVALID(gyre_allreduce(comm, in, (char *)out + 2, 4, GYRE_F32, GYRE_SUM, opts), "align");
}

static gyre_status reduce_with(gyre_comm *comm, const gyre_opts *opts)
{
    static float value;
    return gyre_allreduce(comm, &value, &value, 1, GYRE_F32, GYRE_SUM, opts);
}

static void refuse_bad_options(gyre_comm *comm)
{
    CHECK_INVALID(reduce_with(comm, &(gyre_opts){0}), "struct_size");
    CHECK_INVALID(reduce_with(comm, GYRE_OPTS(.stream = comm)), "stream");
    CHECK_INVALID(reduce_with(comm, GYRE_OPTS(.memory = (gyre_memory)2)), "memory");
    CHECK(reduce_with(comm, GYRE_OPTS(.memory = GYRE_GPU)) != GYRE_OK);
    CHECK_CONTAINS(gyre_last_error(), "use_gpu");
}

static void refuse_bad_operations(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct tally tally = {0};
    gyre_request *request = NULL;
    if (self->rank == 0) {
        refuse_bad_reductions(comm, NULL);
        refuse_bad_reductions(comm, TALLY_OPTS(&tally, .request = &request));
        refuse_bad_options(comm);
    }
    trial_run_small(self, comm);
    int halves[4] = {1, 2};
    CHECK_OK(gyre_allreduce(comm, halves, halves + 2, 2, GYRE_I32, GYRE_SUM, NULL));
    CHECK(halves[2] == 2 && halves[3] == 4);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK(tally.calls == 0 && request == NULL);
}

TEST_EACH_TRANSPORT(arguments, a_refused_operation_never_completes_and_takes_no_turn,
                    refuse_bad_operations, 2)

static gyre_status create_from(const gyre_comm_spec *spec)
{
    gyre_comm *comm = NULL;
    gyre_status status = gyre_comm_create(spec, &comm, NULL);
    CHECK(comm == NULL);
    return status;
}

static void refuse_bad_specs(const struct rank *self)
{
    const char *here = self->address;
    CHECK_INVALID(create_from(&(gyre_comm_spec){.size = 1, .address = here}), "struct_size");
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.rank = 7, .size = 7, .address = here)), "7");
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.rank = -1, .size = 2, .address = here)), "-1");
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = -2, .address = here)), "-2");
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = INT32_MAX, .address = here)), "size");
    CHECK_INVALID(create_from(NULL), "launcher");
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = 2, .address = here, .liveness_ms = 1)),
                  "liveness");
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = 2, .address = here, .scratch_bytes = 1)),
                  "scratch");

    char long_name[65] = "";
    memset(long_name, 'n', sizeof long_name - 1);
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = 2, .address = here, .name = long_name)),
                  "name");

    gyre_id id = {0};
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = 2, .id = &id)), "id");
    CHECK_OK(gyre_id_create(&id));
    CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = 2, .id = &id, .address = here)), "both");

    const char *const addresses[] = {
        "127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:x", "[::1", "[::1]", NULL};
    for (const char *const *address = addresses; *address; address++)
        CHECK_INVALID(create_from(GYRE_COMM_SPEC(.size = 2, .address = *address)), *address);

    gyre_comm *comm = NULL;
    struct tally tally = {0};
    gyre_comm_spec spec = rank_spec(self);
    CHECK_INVALID(gyre_comm_create(&spec, NULL, NULL), "NULL");
    CHECK(gyre_comm_create(&spec, &comm, TALLY_OPTS(&tally, )) != GYRE_OK && comm == NULL);
    CHECK_CONTAINS(gyre_last_error(), "queue");
}

TEST_ON(arguments, a_bad_spec_is_refused_at_once, "create_timeout=2s", refuse_bad_specs, 1)

static void refuse_bad_handles(const struct rank *self)
{
    CHECK_EQUAL(gyre_comm_rank(NULL), -1);
    CHECK_EQUAL(gyre_comm_size(NULL), -1);
    CHECK_EQUAL(gyre_queue_fd(NULL), -1);
    CHECK_INVALID(gyre_comm_status(NULL), "NULL");
    CHECK_INVALID(gyre_comm_watch(NULL, NULL), "NULL");
    CHECK_INVALID(gyre_comm_abort(NULL), "NULL");
    CHECK_INVALID(gyre_wait(NULL), "NULL");
    CHECK_INVALID(gyre_test(NULL), "NULL");
    CHECK_INVALID(gyre_cancel(NULL), "NULL");
    CHECK_INVALID(gyre_queue_create(NULL), "NULL");
    CHECK_INVALID(gyre_queue_drain(NULL, NULL), "NULL");
    CHECK_INVALID(gyre_id_create(NULL), "NULL");
    CHECK_OK(gyre_comm_destroy(NULL));
    CHECK_OK(gyre_queue_destroy(NULL));
    CHECK_OK(gyre_request_release(NULL));

    gyre_comm *comm = paths_create_comm(self);
    const char *path = "untouched";
    CHECK_INVALID(gyre_comm_path(comm, -1, GYRE_HOST, &path), "-1");
    CHECK_INVALID(gyre_comm_path(comm, 1, GYRE_HOST, &path), "1");
    CHECK_INVALID(gyre_comm_path(comm, 0, GYRE_HOST, NULL), "NULL");
    CHECK(gyre_comm_path(comm, 0, GYRE_GPU, &path) != GYRE_OK);
    CHECK_TEXT(path, "untouched");
    CHECK(gyre_stream_notify(NULL, &comm, 0, NULL) != GYRE_OK);
    CHECK(gyre_stream_notify(NULL, &comm, 1, NULL) != GYRE_OK);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(arguments, null_handles_and_bad_peers_are_refused, "", refuse_bad_handles, 1)

/* A program built against a later header has longer structs. */
static void pass_longer_structs(const struct rank *self)
{
    struct {
        gyre_comm_spec known;
        uint64_t later;
    } spec = {rank_spec(self), 1};
    struct {
        gyre_result known;
        uint64_t later;
    } result = {GYRE_RESULT_INIT, 7};
    struct {
        gyre_opts known;
        uint64_t later;
    } opts = {*GYRE_OPTS(.result = &result.known), 1};
    spec.known.struct_size = sizeof spec;
    result.known.struct_size = sizeof result;
    opts.known.struct_size = sizeof opts;

    gyre_comm *comm = NULL;
    CHECK(gyre_comm_create(&spec.known, &comm, NULL) != GYRE_OK);
    spec.later = 0;
    CHECK_OK(gyre_comm_create(&spec.known, &comm, NULL));
    CHECK(reduce_with(comm, &opts.known) != GYRE_OK);
    opts.later = 0;
    CHECK_OK(reduce_with(comm, &opts.known));
    CHECK(result.known.bytes == sizeof(float) && result.later == 7);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(arguments, longer_structs_work_unless_they_ask_for_something_unknown, "",
        pass_longer_structs, 1)

/* One built against an earlier header has shorter ones, and whatever follows them is not Gyre's. */
static void pass_shorter_structs(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.struct_size = offsetof(gyre_comm_spec, liveness_ms);
    spec.liveness_ms = spec.scratch_bytes = 1;
    gyre_comm *comm = rank_create_comm_from(self, spec);

    gyre_opts opts = *GYRE_OPTS(.memory = GYRE_GPU, .stream = comm);
    opts.struct_size = offsetof(gyre_opts, memory);
    CHECK_OK(reduce_with(comm, &opts));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(arguments, fields_beyond_a_shorter_struct_take_their_defaults, "", pass_shorter_structs, 1)

/* A struct that ends at a forbidden page, so that reading beyond it crashes. */
static void *at_a_cliff(const void *original, size_t bytes)
{
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - bytes, original, bytes);
}

#define AT_A_CLIFF(type) ((type *)at_a_cliff(&(type){.struct_size = size}, sizeof(type)))

static void refuse_struct_size(gyre_comm *comm, size_t size)
{
    gyre_comm *made = NULL;
    check_context("struct_size %zu", size);
    CHECK_INVALID(reduce_with(comm, AT_A_CLIFF(gyre_opts)), "gyre_opts");
    CHECK_INVALID(reduce_with(comm, GYRE_OPTS(.result = AT_A_CLIFF(gyre_result))), "gyre_result");
    CHECK_INVALID(create_from(AT_A_CLIFF(gyre_comm_spec)), "gyre_comm_spec");
    CHECK_INVALID(gyre_comm_grow(comm, AT_A_CLIFF(gyre_comm_spec), &made, NULL), "gyre_comm_spec");
    CHECK_INVALID(gyre_comm_shrink(comm, AT_A_CLIFF(gyre_shrink_spec), &made, NULL),
                  "gyre_shrink_spec");
    CHECK_INVALID(gyre_put(comm, NULL, 0, AT_A_CLIFF(gyre_transfer), NULL), "gyre_transfer");
    CHECK_INVALID(gyre_comm_counters(comm, GYRE_HOST, AT_A_CLIFF(gyre_counters)), "gyre_counters");
}

static void pass_impossible_sizes(const struct rank *self)
{
    static const size_t sizes[] = {0,  1,   4,    8,        12,           20,      33,
                                   44, 512, 4096, 1U << 31, SIZE_MAX - 7, SIZE_MAX};
    gyre_comm *comm = paths_create_comm(self);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        refuse_struct_size(comm, sizes[i]);
    gyre_counters counters = {.struct_size = offsetof(gyre_counters, latency[1])};
    CHECK_INVALID(gyre_comm_counters(comm, GYRE_HOST, &counters), "struct_size");
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(arguments, an_impossible_struct_size_is_refused_before_the_struct_is_read, "",
        pass_impossible_sizes, 1)
