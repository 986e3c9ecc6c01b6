/* Callers that are no rank of the job, or no rank that it can work with. */
#include "faults/caller.h"
#include "faults/seam.h"
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "net/bootstrap/handshake.h"
#include "net/shm/fd_message.h"
#include "support/port.h"
#include "support/process.h"

#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    ANSWER_BYTES = 2048,
    MOST_DESCRIPTORS_SENT = FD_MESSAGE_FDS + 2,
    FEW_DESCRIPTORS = 128,
    SPARE_DESCRIPTORS = 16,
    CROWD = 3 * FEW_DESCRIPTORS / 2
};

static int open_with_frame(int port, enum frame_kind kind, const struct writer *head,
                           uint32_t body_bytes)
{
    HEAD_WRITER(frame);
    write_u16(&frame, (uint16_t)kind);
    write_u16(&frame, (uint16_t)writer_size(head));
    write_u32(&frame, body_bytes);
    write_bytes(&frame, head->start, writer_size(head));
    return caller_open(port, frame.start, writer_size(&frame));
}

static int say_hello(int port, uint8_t version, uint32_t body_bytes)
{
    HEAD_WRITER(hello);
    write_u32(&hello, HANDSHAKE_MAGIC);
    write_u8(&hello, version);
    write_u8(&hello, version);
    write_bytes(&hello, (uint8_t[ENDPOINT_NAME_BYTES + NONCE_BYTES]){0},
                ENDPOINT_NAME_BYTES + NONCE_BYTES);
    return open_with_frame(port, FRAME_HELLO, &hello, body_bytes);
}

static void expect_silent_hangup(int fd)
{
    char answer[ANSWER_BYTES];
    CHECK_EQUAL(caller_await_hangup(fd, answer, sizeof answer), 0);
}

static void come_as_another_job(int port, const char *key, const char *name, gyre_status status)
{
    char address[32];
    gyre_comm *comm = NULL;
    (void)snprintf(address, sizeof address, "127.0.0.1:%d", port);
    CHECK_STATUS(gyre_comm_create(GYRE_COMM_SPEC(.rank = 1, .size = 2, .address = address,
                                                 .key = key, .name = name),
                                  &comm, GYRE_OPTS(.timeout_ms = name ? 20 : GYRE_FOREVER)),
                 status);
}

/* Leaves three connections open: silent, in mid-frame and in mid-handshake. */
static void pester(int port, int *lingering)
{
    static const char check[] = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
    uint8_t garbage[4096];
    for (size_t i = 0; i < sizeof garbage; i++)
        garbage[i] = (uint8_t)(i * i + 201);
    lingering[0] = caller_open(port, NULL, 0);
    lingering[1] = caller_open(port, (uint8_t[]){FRAME_HELLO, 0, 38}, 3);
    lingering[2] = say_hello(port, WIRE_VERSION, 0);
    close(caller_open(port, NULL, 0));
    expect_silent_hangup(caller_open(port, check, sizeof check - 1));
    expect_silent_hangup(caller_open(port, garbage, sizeof garbage));
    expect_silent_hangup(say_hello(port, WIRE_VERSION, UINT32_MAX));
    HEAD_WRITER(empty);
    expect_silent_hangup(open_with_frame(port, FRAME_TABLE, &empty, UINT32_MAX));
    come_as_another_job(port, "the key of another job", "another job", GYRE_ERR_TIMEOUT);
}

static void check_still_open(const int *lingering)
{
    for (int i = 0; i < 3; i++) {
        CHECK_EQUAL(poll(&(struct pollfd){.fd = lingering[i], .events = POLLRDHUP}, 1, 0), 0);
        close(lingering[i]);
    }
}

static gyre_comm *create_beside_strays(const struct rank *self)
{
    int lingering[3];
    if (self->rank != 1)
        return paths_create_comm(self);
    pester(caller_bootstrap_port(self), lingering);
    come_as_another_job(caller_bootstrap_port(self), "a wrong key", NULL, GYRE_ERR_DENIED);
    gyre_comm *comm = paths_create_comm(self);
    for (int i = 0; i < 3; i++) { /* they go with the bootstrap root */
        char answer[ANSWER_BYTES];
        caller_await_hangup(lingering[i], answer, sizeof answer);
    }
    return comm;
}

static void be_pestered(const struct rank *self)
{
    int lingering[3], port = 0;
    gyre_comm *comm = create_beside_strays(self), *part = NULL;
    port = seam_last_port();
    rank_broadcast(self, 0, &port, sizeof port);
    if (self->rank == 1)
        pester(port, lingering);
    /* A part's ranks call at that same port. */
    CHECK_OK(gyre_comm_split(comm, 0, 0, NULL, &part, NULL));
    trial_run_small(self, comm);
    trial_run_small(self, part);
    if (self->rank == 1) /* so nobody has waited for them to time out */
        check_still_open(lingering);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_LOOP(strays, are_dropped_at_the_bootstrap_and_at_a_rank_and_delay_nobody, be_pestered, 3,
               .settings = "transport=tcp")

/* Sends `bytes` of zeros with `count` descriptors to this rank's own socket in /dev/shm. */
static void send_a_bad_greeting(size_t bytes, size_t count)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(MOST_DESCRIPTORS_SENT * sizeof(int))];
    } rights = {.space = {0}}; /* each is the standard input */
    rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                     .cmsg_level = SOL_SOCKET,
                                     .cmsg_type = SCM_RIGHTS};
    const struct msghdr message = {.msg_iov = &(struct iovec){(char[64]){0}, bytes},
                                   .msg_iovlen = 1,
                                   .msg_control = &rights,
                                   .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    CHECK(connect(fd, (const struct sockaddr *)seam_last_socket_file(),
                  sizeof(struct sockaddr_un)) == 0);
    CHECK_EQUAL(sendmsg(fd, &message, MSG_NOSIGNAL), bytes);
    expect_silent_hangup(fd);
}

static void be_greeted_badly(const struct rank *self)
{
    gyre_comm *comm = NULL;
    gyre_request *request = NULL;
    gyre_comm_spec spec = rank_spec(self);
    seam_warm_up();
    struct holdings before = seam_holdings();
    if (self->rank == 1)
        rank_barrier(self);
    CHECK_OK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.request = &request)));
    if (self->rank == 0) {
        while (!seam_last_socket_file())
            process_sleep_ms(1);
        for (size_t count = 0; count <= MOST_DESCRIPTORS_SENT; count++) {
            send_a_bad_greeting(1, count);
            send_a_bad_greeting(sizeof(((struct fd_message *)NULL)->words), count);
        }
        rank_barrier(self);
    }
    CHECK_OK(gyre_wait(request));
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
    seam_check_holdings(before);
}

TEST_ON(strays, bad_greetings_over_shared_memory_leave_no_descriptor, "transport=shm",
        be_greeted_badly, 2)

static void send_a_crowd(const struct rank *self)
{
    int first = caller_open(caller_bootstrap_port(self), NULL, 0);
    for (int i = 1; i < (self->variant ? SPARE_DESCRIPTORS + 4 : CROWD); i++)
        caller_open(caller_bootstrap_port(self), NULL, 0);
    expect_silent_hangup(first);
}

/* With a variant, the application itself has taken nearly all descriptors. */
static void be_crowded(const struct rank *self)
{
    gyre_comm *comm = NULL;
    gyre_request *request = NULL;
    gyre_comm_spec spec = rank_spec(self);
    if (self->rank == 1) {
        rank_barrier(self);
        send_a_crowd(self);
    }
    CHECK_OK(gyre_comm_create(&spec, &comm, GYRE_OPTS(.request = &request)));
    if (self->rank == 0) {
        while (seam_last_port() == 0 || seam_last_port() == caller_bootstrap_port(self))
            process_sleep_ms(1); /* until it has its own endpoint */
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW_DESCRIPTORS, FEW_DESCRIPTORS}) == 0);
        while (self->variant && process_count_descriptors() < FEW_DESCRIPTORS - SPARE_DESCRIPTORS)
            CHECK(dup(STDERR_FILENO) >= 0);
        rank_barrier(self);
    }
    CHECK_OK(gyre_wait(request));
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(strays, a_silent_crowd_cannot_use_up_the_descriptors, "", be_crowded, 2)
TEST_ON(strays, the_silent_make_room_when_descriptors_run_out, "transport=tcp", be_crowded, 2,
        .variant = 1)

/* Gets a handshake server's answer to a later release, and gives it to a rank in the name of that
 * release. */
static void play_a_later_release(const struct rank *self)
{
    uint8_t answer[ANSWER_BYTES];
    struct error refusal;
    int fd = say_hello(caller_bootstrap_port(self), WIRE_VERSION + 1, 0);
    size_t bytes = caller_await_hangup(fd, answer, sizeof answer);
    CHECK(bytes > FRAME_PREFIX_BYTES && answer[0] == FRAME_FAIL);
    struct reader head = reader_on(answer + FRAME_PREFIX_BYTES, bytes - FRAME_PREFIX_BYTES);
    read_error(&head, &refusal, false);
    CHECK_STATUS(refusal.status, GYRE_ERR_MISMATCH);
    CHECK(tally_mentions(refusal.text, WIRE_VERSION) &&
          tally_mentions(refusal.text, WIRE_VERSION + 1));

    int port = 0, listener = port_reserve("127.0.0.1", &port);
    char address[32];
    gyre_comm *comm = NULL;
    gyre_request *request = NULL;
    CHECK(listener >= 0 && listen(listener, 1) == 0);
    (void)snprintf(address, sizeof address, "127.0.0.1:%d", port);
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.rank = 1, .size = 2, .address = address), &comm,
                              GYRE_OPTS(.request = &request)));
    fd = accept(listener, NULL, NULL);
    CHECK_EQUAL(write(fd, answer, bytes), bytes);
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_MISMATCH);
    CHECK_CONTAINS(gyre_last_error(), refusal.text);
    CHECK_OK(gyre_comm_destroy(comm));
    close(fd);
    close(listener);
}

static void meet_a_later_release(const struct rank *self)
{
    if (self->rank == 1)
        play_a_later_release(self);
    gyre_comm *comm = paths_create_comm(self);
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(strays, no_wire_version_in_common_is_a_mismatch_that_shows_both, "", meet_a_later_release,
        2)

static void force_different_transports(const struct rank *self)
{
    gyre_comm *comm = NULL;
    gyre_comm_spec spec = rank_spec(self);
    CHECK_STATUS(gyre_comm_create(&spec, &comm, NULL), GYRE_ERR_UNSUPPORTED);
    CHECK_CONTAINS(gyre_last_error(), "GYRE_TRANSPORT is shm");
    CHECK_CONTAINS(gyre_last_error(), "rank 1 has GYRE_TRANSPORT=tcp");
}

TEST_ON(strays, transports_that_contradict_each_other_are_both_shown, "",
        force_different_transports, 3,
        .rank_settings = {[0] = "transport=shm", [1] = "transport=tcp"})
