#include "cli/trace/paths.h"

#include "cli/common/say.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

char *paths_format(const char *format, ...)
{
    char *path = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&path, format, arguments);
    va_end(arguments);
    if (length < 0)
        say_fatal("out of memory");
    return path;
}

/* Returns what follows ".NUMBER" at the start of `text`, or NULL. */
static const char *skip_number(const char *text)
{
    size_t digits = text[0] == '.' ? strspn(text + 1, "0123456789") : 0;
    return digits > 0 && digits < 10 ? text + 1 + digits : NULL;
}

static int compare_paths(const void *left, const void *right)
{
    const struct numbered_path *a = left, *b = right;
    ORDER_BY(a->number, b->number);
    return strverscmp(a->path, b->path);
}

void paths_find(path_list *list, const char *prefix, const char *suffix, bool repeats)
{
    const char *slash = strrchr(prefix, '/');
    const char *stem = slash ? slash + 1 : prefix;
    char *folder_path = paths_format("%.*s.", (int)(stem - prefix), prefix);
    DIR *folder = opendir(folder_path);
    if (!folder)
        say_fatal("cannot open the folder of %s: %s", prefix, error_describe(errno));
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, stem, strlen(stem)) != 0)
            continue;
        const char *ending = entry->d_name + strlen(stem);
        const char *rest = skip_number(ending);
        if (rest && repeats && skip_number(rest))
            rest = skip_number(rest);
        if (rest && strcmp(rest, suffix) == 0)
            ARRAY_ADD(*list, (struct numbered_path){(uint32_t)strtoul(ending + 1, NULL, 10),
                                                    paths_format("%s%s", prefix, ending)});
    }
    closedir(folder);
    free(folder_path);
    ARRAY_SORT(*list, compare_paths);
}

void paths_find_one(path_list *list, const char *path, const char *suffix)
{
    struct stat file;
    size_t length = strlen(path);
    if (length > strlen(suffix) && strcmp(path + length - strlen(suffix), suffix) == 0 &&
        stat(path, &file) == 0)
        ARRAY_ADD(*list, (struct numbered_path){0, paths_format("%s", path)});
}

void paths_free(path_list *list)
{
    for (uint32_t i = 0; i < list->count; i++)
        free(list->at[i].path);
    free(list->at);
}

/* What is made from a trace is as private as the trace. */
FILE *paths_create(const char *path)
{
    if (strcmp(path, "-") == 0)
        return stdout;
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file)
        say_fatal("cannot write %s: %s", path, error_describe(errno));
    return file;
}

void paths_close(FILE *file, const char *path)
{
    if (fflush(file) != 0 || ferror(file) || (file != stdout && fclose(file) != 0))
        say_fatal("cannot write %s: %s", file == stdout ? "the results" : path,
                  error_describe(errno));
}
