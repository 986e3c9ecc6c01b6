/* What transport.h promises, on TCP and shared memory over each real loop. */
#include "ends.h"
#include "stream.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct transport *transport;
static struct listener *listener;

static void on_accepted(void *owner, struct link *link, const struct error *trouble)
{
    cr_assert_null(trouble);
    take(owner, link);
}

static void set_up(const struct transport *chosen, const struct loop_backend *backend)
{
    transport = chosen;
    ends_open(backend);

    struct address address = address_loopback(0);
    if (transport == &shm_transport) {
        address = (struct address){.path.sun_family = AF_UNIX};
        (void)snprintf(address.path.sun_path, sizeof address.path.sun_path,
                       "/tmp/gyre-test-%d-%llu", getpid(), (unsigned long long)clock_now());
    }
    struct error error;
    cr_assert_eq(transport->listen(&answerer.loop, &address, &listener, &error), GYRE_OK, "%s",
                 error.text);
    listener->accepted = on_accepted;
    listener->owner = &answerer;

    struct link *link = NULL;
    cr_assert_eq(transport->connect(&caller.loop, &listener->address, &link, &error), GYRE_OK, "%s",
                 error.text);
    take(&caller, link);
}

static void stop_listening(void)
{
    if (listener)
        transport->unlisten(listener);
    listener = NULL;
}

static void tear_down(void)
{
    stop_listening();
    hang_up(&caller);
    hang_up(&answerer);
    ends_close();
}

#define TEST_ON(path, loop, name)                                                                  \
    Test(path##_on_##loop, name)                                                                   \
    {                                                                                              \
        set_up(&path##_transport, &loop##_backend);                                                \
        name();                                                                                    \
        tear_down();                                                                               \
    }

#define TEST_EACH_PATH(name)                                                                       \
    TEST_ON(tcp, uring, name)                                                                      \
    TEST_ON(tcp, epoll, name)                                                                      \
    TEST_ON(shm, uring, name)                                                                      \
    TEST_ON(shm, epoll, name)

STREAM_CASES(TEST_EACH_PATH)

static void a_call_that_is_never_accepted_fails(void)
{
    stop_listening();
    receive_more(&caller);
    TURN_UNTIL(caller.ended);
    cr_assert(caller.received == 0 && !answerer.link);
}

TEST_EACH_PATH(a_call_that_is_never_accepted_fails)

static void a_region_is_shared_by_the_time_that_later_bytes_arrive(void)
{
    struct shared_mem ours, theirs;
    struct error error;
    start_sending(&caller, 1);
    TURN_UNTIL(answerer.link && caller.sent == 1);
    cr_assert_eq(shared_mem_create(&ours, 4 * KIB, &error), GYRE_OK);
    for (ours.serial = 1; ours.serial <= 2; ours.serial++)
        cr_assert_eq(transport->export_memory(caller.link, &ours, &error), GYRE_OK);
    start_sending(&caller, 2);
    receive_more(&answerer);
    TURN_UNTIL(answerer.received == 2);

    cr_assert_eq(transport->import_memory(answerer.link, &theirs, &error), GYRE_OK);
    cr_assert_eq(theirs.serial, 1);
    shared_mem_close(&theirs);
    cr_assert_eq(transport->import_memory(answerer.link, &theirs, &error), GYRE_OK);
    cr_assert_eq(theirs.serial, 2);
    cr_assert_eq(shared_mem_map(&theirs, 4 * KIB, &error), GYRE_OK);
    memcpy(ours.base, pattern, 4 * KIB);
    shared_mem_close(&ours);
    cr_assert(memcmp(theirs.base, pattern, 4 * KIB) == 0);
    shared_mem_close(&theirs);
}

TEST_ON(shm, uring, a_region_is_shared_by_the_time_that_later_bytes_arrive)
TEST_ON(shm, epoll, a_region_is_shared_by_the_time_that_later_bytes_arrive)
