#include "recorder/traced.h"

#include "support/process.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[] = "/tmp/gyre-traces-XXXXXX";

/* At exit, as a skip or a failure does not return. */
static void remove_folder(void)
{
    DIR *files = opendir(folder);
    for (const struct dirent *file; files && (file = readdir(files));)
        unlinkat(dirfd(files), file->d_name, 0);
    if (files)
        closedir(files);
    rmdir(folder);
}

void traced_run(const struct job *job, void (*run)(const struct job *job))
{
    char settings[256];
    struct job traced = *job;
    cr_assert(mkdtemp(folder) && atexit(remove_folder) == 0);
    (void)snprintf(settings, sizeof settings, "trace=%s/t %s", folder,
                   job->settings ? job->settings : "");
    traced.settings = settings;
    traced.argument = folder;
    traced.argument_bytes = sizeof folder;
    run(&traced);
    remove_folder();
}

struct path traced_path(const struct rank *self, int rank, const char *more)
{
    struct path path;
    (void)snprintf(path.text, sizeof path.text, "%s/t.%d%s.gtrace", (const char *)self->argument,
                   rank, more);
    return path;
}

static void take(struct traced *traced, const struct trace_record *record)
{
    const struct trace_operation *op = &record->operation;
    CHECK(!traced->ended);
    if (record->type == TRACE_COMMUNICATOR) {
        uint32_t number = ++traced->communicator_count;
        CHECK(record->communicator.number == number && number <= MOST_COMMUNICATORS);
        traced->communicators[number] = record->communicator;
        for (int rank = 0; rank < record->communicator.size && rank < MOST_MEMBERS; rank++)
            traced->members[number][rank] = trace_member(&record->communicator, rank);
    } else if (record->type == TRACE_OPERATION) {
        CHECK(op->communicator >= 1 && op->communicator <= traced->communicator_count);
        CHECK(op->submitted > 0 && op->submitted <= op->started && op->started <= op->ended);
        traced->operations[traced->count++] = *op;
    } else if (record->type == TRACE_RANK) {
        traced->rank = record->rank;
    } else if (record->type == TRACE_CLOCK) {
        traced->clock = record->clock;
    } else if (record->type == TRACE_FAILURE) {
        traced->failure = record->failure;
    } else if (record->type == TRACE_DROPPED) {
        traced->dropped += record->dropped.count;
    } else {
        traced->ended = true;
    }
}

struct traced traced_read(struct path path)
{
    struct stat file = {0};
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    CHECK_THAT(fd >= 0 && fstat(fd, &file) == 0, "no %s", path.text);
    size_t size = (size_t)file.st_size;
    void *bytes = malloc(size + 1);
    struct traced traced = {.operations =
                                calloc(size / TRACE_REPEAT_BYTES + 1, sizeof *traced.operations)};
    CHECK(bytes && traced.operations && read(fd, bytes, size) == (ssize_t)size);
    close(fd);

    struct reader reader = reader_on(bytes, size);
    struct trace_record record;
    struct trace_operation last = {0};
    enum trace_reading reading = trace_read_header(&reader);
    for (int number = 1;
         reading == TRACE_WHOLE && (reading = trace_read(&reader, &record)) == TRACE_WHOLE;
         number++) {
        CHECK(number > TRACE_COMMUNICATOR || record.type == number);
        CHECK(trace_expand(&last, &record));
        take(&traced, &record);
    }
    CHECK_EQUAL(reading, TRACE_CUT);
    traced.cut = reader.at != reader.end;
    free(bytes);
    return traced;
}

void traced_await(struct path path, size_t count)
{
    for (size_t found = 0; found < count; process_sleep_ms(2)) {
        struct traced traced = traced_read(path);
        found = traced.count;
        free(traced.operations);
    }
}

void traced_check(const struct trace_operation *found, struct trace_operation expected)
{
    check_context("%s #%d", trace_kind_name(expected.kind), (int)expected.sequence);
    CHECK_EQUAL(found->communicator, expected.communicator);
    CHECK_EQUAL(found->kind, expected.kind);
    CHECK_EQUAL(found->memory, expected.memory);
    CHECK_EQUAL(found->dtype, expected.dtype);
    CHECK_EQUAL(found->reduction, expected.reduction);
    CHECK_EQUAL(found->path, expected.path);
    CHECK_EQUAL(found->status, expected.status);
    CHECK_EQUAL(found->flags, expected.flags);
    CHECK_EQUAL(found->peer, expected.peer);
    CHECK_EQUAL(found->tag, expected.tag);
    CHECK_EQUAL(found->sequence, expected.sequence);
    CHECK_EQUAL(found->bytes_in, expected.bytes_in);
    CHECK_EQUAL(found->bytes_out, expected.bytes_out);
}

void traced_hold_the_loop(const gyre_result *result, void *user)
{
    (void)result;
    (void)user;
    event_post(HELD);
    event_await(RELEASED, 1);
}
