#include "base/log.h"
#include "base/fork.h"

#include "base/utf8.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    LINE_BYTES = 1024 /* below PIPE_BUF, so that the lines of ranks on one pipe never mix */
};

static _Atomic enum log_level threshold = LOG_WARN;
static atomic_bool muted;
static RESET_AT_FORK atomic_size_t dropped;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_mute(bool mute)
{
    muted = mute;
}

/* A reader that has stalled must not stop the heartbeats, and O_NONBLOCK would change the file for
 * everybody. Another writer may take the room that poll saw; RWF_NOWAIT covers that where the
 * kernel has it, but a file on disk would then refuse writes that are merely slow. */
static ssize_t write_if_room(const char *line, size_t length)
{
    struct stat file;
    if (fstat(STDERR_FILENO, &file) < 0)
        return -1;
    if (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode)) {
        ssize_t written =
            pwritev2(STDERR_FILENO, &(struct iovec){(void *)line, length}, 1, -1, RWF_NOWAIT);
        if (written >= 0 || errno == EAGAIN || errno == EPIPE)
            return written;
    }
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0)) == 0) {
        errno = EAGAIN;
        return -1;
    }
    return TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, length));
}

/* A write can raise signals whose dispositions belong to the application. So block them on this
 * thread, and take back the one that the write raised. */
static bool write_without_signals(const char *line, size_t length)
{
    sigset_t signals, mask, pending;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    sigaddset(&signals, SIGTTOU); /* while it is blocked, it is not even raised */
    pthread_sigmask(SIG_BLOCK, &signals, &mask);
    sigpending(&pending);

    bool written = write_if_room(line, length) >= 0;
    int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
    if (!written && (errno == EPIPE || errno == EFBIG) && !sigismember(&pending, raised)) {
        sigemptyset(&signals);
        sigaddset(&signals, raised);
        (void)TEMP_FAILURE_RETRY(sigtimedwait(&signals, NULL, &(struct timespec){0}));
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return written;
}

static void report_dropped_lines(void)
{
    char line[128];
    size_t count = atomic_exchange(&dropped, 0);
    int length = snprintf(line, sizeof line, "gyre[%d] warning: stderr had no room for %zu lines\n",
                          getpid(), count);
    if (count > 0 && !write_without_signals(line, (size_t)length))
        dropped += count;
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const names[] = {
        [LOG_ERROR] = "error", [LOG_WARN] = "warning", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"};
    if (level == LOG_OFF || level > threshold || muted)
        return;
    int saved_errno = errno;

    char text[LINE_BYTES] = "", line[LINE_BYTES];
    FORMAT_INTO(text, format);

    /* A message may quote a peer or a variable, whose text must not start a line of its own. */
    size_t length = (size_t)snprintf(line, sizeof line, "gyre[%d] %s: ", getpid(), names[level]);
    length += utf8_make_line(line + length, sizeof line - length, text);
    line[length++] = '\n';

    report_dropped_lines();
    if (!write_without_signals(line, length) && errno == EAGAIN)
        dropped++;
    errno = saved_errno;
}
