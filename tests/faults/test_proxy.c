/* GPU messages that have completed outlive their sender, though the proxy still holds them. */
#include "base/util.h"
#include "gpu/rig.h"
#include "support/process.h"

#include <string.h>
#include <sys/socket.h>

enum {
    MESSAGES = 2, /* as many as a pipe has slots */
    MESSAGE_BYTES = 64 * 1024,
    STOPPED = 0
};

static void hold_rank_1_back(void)
{
    rank_stop(1);
    event_post(STOPPED);
    process_sleep_ms(1500);
    rank_resume(1);
}

static void exchange(struct rig *rig)
{
    for (int tag = 0; tag < MESSAGES; tag++) {
        unsigned char *mirror = rig->mirror + (size_t)tag * MESSAGE_BYTES;
        CUdeviceptr message = rig->arena + (size_t)tag * MESSAGE_BYTES;
        memset(mirror, rig->rank == 0 ? tag + 1 : 0, MESSAGE_BYTES);
        CHECK_CUDA(cuMemcpyHtoDAsync(message, mirror, MESSAGE_BYTES, rig->stream));
        CHECK_OK(rig->rank == 0 ? gyre_send(rig->comm, as_pointer(message), MESSAGE_BYTES, GYRE_U8,
                                            1, tag, GPU_OPTS(rig, ))
                                : gyre_recv(rig->comm, as_pointer(message), MESSAGE_BYTES, GYRE_U8,
                                            0, tag, GPU_OPTS(rig, )));
        CHECK_CUDA(cuMemcpyDtoHAsync(mirror, message, MESSAGE_BYTES, rig->stream));
    }
    rig_synchronize(rig);
    CHECK_OK(gyre_comm_status(rig->comm));
    for (int i = 0; i < MESSAGES * MESSAGE_BYTES; i++)
        CHECK_EQUAL(rig->mirror[i], i / MESSAGE_BYTES + 1);
}

/* Rank 2 is outside the communicator. */
static void outlive_the_sender(const struct rank *self)
{
    struct rig rig = rig_open_bare(self);
    gyre_comm_spec spec = rank_spec(self);
    spec.size = 2;
    spec.use_gpu = 1;
    rig.comm = self->rank < 2 ? rank_create_comm_from(self, spec) : NULL;
    /* Else the kernel may find room for all that comes while the process is stopped. */
    for (int fd = 0; fd < 256; fd++)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){8 * KIB}, sizeof(int));
    rank_barrier(self);
    if (self->rank == 2) {
        hold_rank_1_back();
    } else {
        event_await(STOPPED, 1);
        if (self->rank == 1)
            CHECK_STATUS(gyre_comm_watch(rig.comm, NULL), GYRE_ERR_CLOSED);
        exchange(&rig);
        rig_destroy_comm(&rig);
    }
    rig_close(&rig);
}

Test(proxy, messages_outlive_their_sender_beside_a_stopped_receiver)
{
    rig_run(JOB(outlive_the_sender, 3, .hosts = "abc", .settings = "rdma=off"));
}
