/* A decode loop on the GPU: one captured graph for each token, and a callback when it is done.
 *
 *     cc gpu_decode.c -o gpu_decode $(pkg-config --cflags --libs gyre) -lm \
 *         -I/usr/local/cuda/include -L/usr/local/cuda/lib64/stubs -lcuda
 *     gyre run -n 2 ./gpu_decode           # rank 0 of 2 decoded 16 tokens, and so on */
#include <cuda.h>
#include <gyre.h>

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#define WIDTH 1024
#define LAYERS 4
#define TOKENS 16
#define EPSILON 1e-5F
#define CUDA(call) require((call) == CUDA_SUCCESS, #call " failed")

static struct tensors {
    float hidden[WIDTH], residual[WIDTH], weight[WIDTH];
} * host, *gpu;

static gyre_comm *comm;
static gyre_queue *queue;
static CUstream stream;
static CUgraphExec step;
static int token, decoded;

static void require(int holds, const char *complaint)
{
    if (!holds) {
        (void)fprintf(stderr, "gpu_decode: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static void check(gyre_status status)
{
    require(status == GYRE_OK, gyre_last_error());
}

static void capture_step(void)
{
    CUgraph graph;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    /* A model's own kernels would go before each call, and leave this rank's term in `hidden`. */
    for (int layer = 0; layer < LAYERS; layer++)
        check(gyre_allreduce_rmsnorm(comm, gpu->hidden, gpu->residual, gpu->weight, gpu->hidden,
                                     gpu->residual, 1, WIDTH, GYRE_F32, EPSILON,
                                     GYRE_OPTS(.memory = GYRE_GPU, .stream = stream)));
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&step, graph, 0));
    CUDA(cuGraphDestroy(graph));
}

static float embedding(int rank, int index)
{
    return sinf((float)((token + decoded + 1) * (index + rank + 1)));
}

static void check_against_the_cpu(void)
{
    double hidden[WIDTH], residual[WIDTH] = {0};
    for (int layer = 0; layer < LAYERS; layer++) {
        double squares = 0;
        for (int i = 0; i < WIDTH; i++) {
            for (int rank = 0; rank < gyre_comm_size(comm); rank++)
                residual[i] += layer == 0 ? embedding(rank, i) : hidden[i];
            squares += residual[i] * residual[i];
        }
        for (int i = 0; i < WIDTH; i++)
            hidden[i] = residual[i] / sqrt(squares / WIDTH + EPSILON) * host->weight[i];
    }
    for (int i = 0; i < WIDTH; i++)
        require(fabs(host->hidden[i] - hidden[i]) < 1e-3, "the GPU's result is wrong");
}

static void on_step(const gyre_result *result, void *user);

static void launch_step(void)
{
    for (int i = 0; i < WIDTH; i++) {
        host->hidden[i] = embedding(gyre_comm_rank(comm), i);
        host->residual[i] = 0;
        host->weight[i] = 1 + (float)i / WIDTH;
    }
    CUDA(cuMemcpyHtoDAsync((CUdeviceptr)gpu, host, sizeof *host, stream));
    CUDA(cuGraphLaunch(step, stream));
    CUDA(cuMemcpyDtoHAsync(host->hidden, (CUdeviceptr)gpu->hidden, sizeof host->hidden, stream));
    check(gyre_stream_notify(stream, &comm, 1, GYRE_OPTS(.queue = queue, .callback = on_step)));
}

/* If a peer has died the graph still ends, and only this status says that its output is no good. */
static void on_step(const gyre_result *result, void *user)
{
    (void)user;
    require(result->status == GYRE_OK, result->message);
    check_against_the_cpu();
    for (int i = 0; i < WIDTH; i++) /* all ranks have the same bits, and so choose alike */
        token = host->hidden[i] > host->hidden[token] ? i : token;
    if (++decoded < TOKENS)
        launch_step();
}

/* A launcher may show each rank fewer GPUs than the host has ranks, or only its own. */
static void open_gpu(void)
{
    int local_rank = gyre_local_rank(), count;
    CUdevice device;
    CUcontext context;
    require(local_rank >= 0, gyre_last_error());
    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&count));
    require(count > 0, "there is no GPU");
    CUDA(cuDeviceGet(&device, local_rank % count));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUdeviceptr memory;
    CUDA(cuMemAlloc(&memory, sizeof *gpu));
    gpu = (struct tensors *)memory;
    CUDA(cuMemHostAlloc((void **)&host, sizeof *host, 0));
}

int main(void)
{
    check(gyre_init(NULL));
    open_gpu();
    check(gyre_queue_create(&queue));
    check(gyre_comm_create(GYRE_COMM_SPEC(.use_gpu = 1), &comm, NULL));
    capture_step();

    launch_step();
    while (decoded < TOKENS) { /* a server would watch its sockets here too */
        poll(&(struct pollfd){.fd = gyre_queue_fd(queue), .events = POLLIN}, 1, -1);
        check(gyre_queue_drain(queue, NULL));
    }
    printf("rank %d of %d decoded %d tokens, the last of them %d\n", gyre_comm_rank(comm),
           gyre_comm_size(comm), decoded, token);

    CUDA(cuGraphExecDestroy(step));
    check(gyre_comm_destroy(comm));
    check(gyre_finalize());
    check(gyre_queue_destroy(queue));
    return EXIT_SUCCESS;
}
