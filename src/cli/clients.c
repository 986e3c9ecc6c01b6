#include "cli/clients.h"

#include "cli/common/say.h"
#include "cli/preload.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns its output, or NULL. */
static FILE *start(char *const *words, pid_t *pid)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return NULL;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    bool started = posix_spawnp(pid, words[0], &actions, NULL, words, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE *output = started ? fdopen(ends[0], "r") : NULL;
    if (!output)
        close(ends[0]);
    return output;
}

static void read_facts(FILE *output, gyre_fact_callback report, void *user)
{
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, output) > 0;) {
        char *rest = line;
        gyre_fact fact = {.struct_size = sizeof fact, .topic = "nccl"};
        fact.name = strsep(&rest, "\t");
        fact.value = strsep(&rest, "\t");
        fact.reason = strsep(&rest, "\t");
        fact.remedy = strsep(&rest, "\n");
        if (fact.remedy) /* or it is something that Python said while starting */
            report(&fact, user);
    }
    free(line);
}

void clients_survey(const char *python, gyre_fact_callback report, void *user)
{
    char *script = preload_find("missing_symbols.py"), *library = preload_find("libnccl.so.2");
    pid_t pid = 0;
    FILE *output =
        script && library ? start((char *[]){(char *)python, script, library, NULL}, &pid) : NULL;
    if (output) {
        read_facts(output, report, user);
        (void)fclose(output);
        waitpid(pid, NULL, 0);
    }
    free(script);
    free(library);
}

/* "python", "python3" or "python3.12", in any folder. */
static bool is_python(const char *path)
{
    const char *name = basename(path);
    if (strncmp(name, "python", strlen("python")) != 0)
        return false;
    name += strlen("python");
    return name[strspn(name, "0123456789.t")] == '\0';
}

static FILE *open_if_program(const char *path)
{
    struct stat status;
    bool runs = stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
    return runs ? fopen(path, "re") : NULL;
}

static FILE *open_program(const char *program)
{
    if (strchr(program, '/'))
        return open_if_program(program);
    FILE *file = NULL;
    for (const char *folder = getenv("PATH"); folder && !file;) {
        char path[PATH_MAX];
        int length = (int)strcspn(folder, ":");
        (void)snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", program);
        file = open_if_program(path);
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return file;
}

/* A script names its Python in the first line. Where that path is too long, pip has the shell run
 * the second: '''exec' PYTHON "$0" "$@". */
static const char *find_python(const char *program, char *head, size_t room)
{
    if (is_python(program))
        return program;
    FILE *file = open_program(program);
    if (!file)
        return NULL;
    head[fread(head, 1, room - 1, file)] = '\0';
    (void)fclose(file);
    if (strncmp(head, "#!", 2) != 0)
        return NULL;
    char *rest = head + 2, *line = strsep(&rest, "\n");
    if (rest && strncmp(rest, "'''exec' ", strlen("'''exec' ")) == 0)
        line = strsep(&rest, "\n");
    for (const char *word; (word = strsep(&line, " \t\r\"'"));) {
        if (is_python(word))
            return word;
    }
    return NULL;
}

static void warn(const gyre_fact *fact, void *user)
{
    (void)user;
    if (fact->remedy[0])
        say("warning: %s %s (%s): %s", fact->name, fact->value, fact->reason, fact->remedy);
}

void clients_warn(const char *program)
{
    char head[PATH_MAX];
    const char *python = find_python(program, head, sizeof head);
    if (python)
        clients_survey(python, warn, NULL);
}
