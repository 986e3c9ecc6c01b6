/* The progress thread's life: choosing a backend, starting, blocking calls and stopping. */
#include "base/descriptor.h"
#include "loop/backend.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

/* Not the default, which is `ulimit -s`: that may be too little for callbacks, or too much to map.
 */
#define STACK_BYTES (8 * MIB)

/* On the starting thread's stack, until `answered` is posted. */
struct startup {
    struct loop *loop;
    enum loop_choice choice;
    struct error *error;
    gyre_status status;
    sem_t answered;
};

static gyre_status open_backend(struct loop *loop, enum loop_choice choice, struct error *error)
{
    if (choice != LOOP_EPOLL) {
        struct error refusal;
        loop->backend = &uring_backend;
        if (loop->backend->open(loop, &refusal) == GYRE_OK)
            return GYRE_OK;
        if (choice == LOOP_URING)
            return error_set(error, refusal.status, "%s; unset GYRE_LOOP to fall back on epoll",
                             refusal.text);
        log_write(LOG_WARN, "%s; using epoll instead (GYRE_LOOP=epoll silences this)",
                  refusal.text);
    }
    loop->backend = &epoll_backend;
    return loop->backend->open(loop, error);
}

static void *progress_thread(void *argument)
{
    struct startup *startup = argument;
    struct loop *loop = startup->loop;
    prctl(PR_SET_NAME, "gyre");
    prctl(PR_SET_TIMERSLACK, MICROSECOND); /* the default 50 would swamp a short GPU back-off */

    /* A ring belongs to the thread that makes it. */
    gyre_status status = open_backend(loop, startup->choice, startup->error);
    struct error refusal;
    if (status == GYRE_OK && death_mutex_hold(&loop->death_mutex, &refusal) != GYRE_OK)
        log_write(LOG_WARN, "peers will be slower to hear if this process dies: %s", refusal.text);
    startup->status = status;
    sem_post(&startup->answered);
    if (status == GYRE_OK) {
        loop_run(loop);
        loop->backend->close(loop);
        death_mutex_release(&loop->death_mutex);
    }
    return NULL;
}

/* The application's signals never land on the thread. But a fault's own signal, if it were blocked,
 * would end the process without its crash handler. Returns 0 or an errno. */
static int create_thread(struct startup *startup)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

    sigset_t inherited, before;
    sigfillset(&inherited);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&inherited, faults[i]);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    pthread_sigmask(SIG_SETMASK, &inherited, &before);
    int code = pthread_create(&startup->loop->thread, &attributes, progress_thread, startup);
    if (code == EINVAL) /* the program's thread-local variables are larger; the default has room */
        code = pthread_create(&startup->loop->thread, NULL, progress_thread, startup);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return code;
}

static gyre_status spawn(struct loop *loop, enum loop_choice choice, struct error *error)
{
    struct startup startup = {.loop = loop, .choice = choice, .error = error};
    sem_init(&startup.answered, 0, 0);
    int code = create_thread(&startup);
    if (code != 0) {
        startup.status = error_system(error, code, "cannot start the progress thread%s",
                                      code == EAGAIN ? " (check `ulimit -u` and `ulimit -v`)" : "");
    } else {
        while (sem_wait(&startup.answered) < 0)
            continue;
        if (startup.status != GYRE_OK)
            pthread_join(loop->thread, NULL);
    }
    sem_destroy(&startup.answered);
    return startup.status;
}

gyre_status loop_start(const struct config *config, struct loop **started, struct error *error)
{
    /* Never freed: a thread whose operation has just completed may still call loop_wake. */
    static struct loop only;
    struct loop *loop = &only;
    loop_init(loop, NULL);
    loop->spin.budget = config->spin;
    loop->doorbell = descriptor_open(eventfd(0, EFD_CLOEXEC));
    gyre_status status = loop->doorbell < 0 ? error_system(error, errno, "cannot make an eventfd")
                                            : spawn(loop, config->loop, error);
    if (status == GYRE_OK)
        *started = loop;
    else
        descriptor_close(&loop->doorbell);
    return status;
}

static void stop(struct loop_task *task)
{
    container_of(task, struct loop, stop)->stopping = true;
}

void loop_stop(struct loop *loop)
{
    loop_post(loop, &loop->stop, stop);
    pthread_join(loop->thread, NULL);
    descriptor_close(&loop->doorbell);
}

struct blocking_call {
    struct loop_task task;
    void (*run)(void *argument);
    void *argument;
    sem_t over;
};

static void run_call(struct loop_task *task)
{
    struct blocking_call *call = container_of(task, struct blocking_call, task);
    call->run(call->argument);
    sem_post(&call->over);
}

void loop_call(struct loop *loop, void (*run)(void *argument), void *argument)
{
    struct blocking_call call = {.run = run, .argument = argument};
    sem_init(&call.over, 0, 0);
    loop_post(loop, &call.task, run_call);
    while (sem_wait(&call.over) < 0)
        continue;
    sem_destroy(&call.over);
}
