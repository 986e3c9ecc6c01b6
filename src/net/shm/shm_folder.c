#include "net/shm/shm_folder.h"

#include "base/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "gyre-"

enum {
    NAME_DIGITS = 2 * ENDPOINT_NAME_BYTES
};

static struct address address_of(const char *digits)
{
    struct address address = {.path = {.sun_family = AF_UNIX}};
    (void)snprintf(address.path.sun_path, sizeof address.path.sun_path,
                   SHM_FOLDER "/" PREFIX "%.*s", NAME_DIGITS, digits);
    return address;
}

struct address shm_folder_address(const uint8_t endpoint[ENDPOINT_NAME_BYTES])
{
    char digits[NAME_DIGITS + 1];
    return address_of(sodium_bin2hex(digits, sizeof digits, endpoint, ENDPOINT_NAME_BYTES));
}

/* NULL unless the name is one that we give. */
static const char *digits_in(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return NULL;
    const char *digits = name + strlen(PREFIX);
    return strspn(digits, "0123456789abcdef") == NAME_DIGITS && !digits[NAME_DIGITS] ? digits
                                                                                     : NULL;
}

/* Ours carry packets. So a live one refuses a stream with EPROTOTYPE, in any namespace and even
 * before it listens, and its owner notices nothing. */
static bool is_abandoned(const struct address *address)
{
    struct stat file;
    if (lstat(address->path.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode) ||
        file.st_uid != geteuid())
        return false;
    int fd = descriptor_open(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    bool abandoned =
        fd >= 0 && connect(fd, &address->any, address_length(address)) < 0 && errno == ECONNREFUSED;
    descriptor_close(&fd);
    return abandoned;
}

void shm_folder_sweep(void)
{
    descriptor_guard_begin();
    DIR *folder = opendir(SHM_FOLDER);
    descriptor_guard_end();
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *digits = digits_in(entry->d_name);
        if (!digits)
            continue;
        struct address address = address_of(digits);
        if (is_abandoned(&address) && unlink(address.path.sun_path) == 0)
            log_write(LOG_INFO, "removed %s, which a killed rank had left", address.path.sun_path);
    }
    closedir(folder);
}

gyre_status shm_folder_try(struct error *error)
{
    uint8_t endpoint[ENDPOINT_NAME_BYTES];
    randombytes_buf(endpoint, sizeof endpoint);
    struct address address = shm_folder_address(endpoint);
    gyre_status status = GYRE_OK;
    int fd = descriptor_open(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    if (fd < 0 || bind(fd, &address.any, address_length(&address)) < 0)
        status = error_system(error, errno, "cannot listen at " SHM_FOLDER);
    else
        unlink(address.path.sun_path);
    descriptor_close(&fd);
    return status == GYRE_OK ? GYRE_OK : error_classify(error, REFUSAL_SHM_LISTEN);
}
