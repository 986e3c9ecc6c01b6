/* The C side of the suite `call`, which compiles this and loads it into its own ranks. */
#include <gyre.h>

int loop_open(const gyre_id *id, int rank, int size, int use_gpu);
int loop_run(void *buffer, size_t count, int on_gpu, int calls);
int loop_close(void);

static gyre_comm *comm;

int loop_open(const gyre_id *id, int rank, int size, int use_gpu)
{
    return gyre_comm_create(
        GYRE_COMM_SPEC(.id = id, .rank = rank, .size = size, .use_gpu = use_gpu), &comm, NULL);
}

int loop_run(void *buffer, size_t count, int on_gpu, int calls)
{
    const gyre_opts *opts = on_gpu ? GYRE_OPTS(.memory = GYRE_GPU) : NULL;
    gyre_status status = GYRE_OK;
    for (int call = 0; call < calls && status == GYRE_OK; call++)
        status = gyre_allreduce(comm, buffer, buffer, count, GYRE_F32, GYRE_SUM, opts);
    return status;
}

int loop_close(void)
{
    return gyre_comm_destroy(comm);
}
