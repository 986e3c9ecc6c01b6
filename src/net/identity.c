#include "net/identity.h"

#include "base/util.h"
#include "net/shm/shm_folder.h"

#include <fcntl.h>
#include <sched.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t hash(const void *data, size_t bytes)
{
    uint64_t words[2];
    crypto_generichash((uint8_t *)words, sizeof words, data, bytes, NULL, 0);
    return words[0];
}

static uint64_t read_boot_id(void)
{
    char text[64];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t bytes = fd < 0 ? 0 : read(fd, text, sizeof text);
    if (fd >= 0)
        close(fd);
    if (bytes > 0)
        return hash(text, (size_t)bytes);
    log_write(LOG_WARN, "cannot read the kernel's boot_id, so this process counts as a host of its "
                        "own; mount /proc or set GYRE_HOSTID");
    randombytes_buf(text, sizeof text);
    return hash(text, sizeof text);
}

static void read_cores(struct identity *identity)
{
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        if (!known || CPU_ISSET(core, &allowed))
            identity->cores[core / 64 % COUNT_OF(identity->cores)] |= UINT64_C(1) << core % 64;
    }
}

void identity_read(struct identity *identity, const struct config *config)
{
    struct stat file;
    uint64_t boot = read_boot_id();
    *identity = (struct identity){.kernel = boot, .pid = (uint32_t)getpid()};
    identity->host = config->hostid[0] ? hash(config->hostid, strlen(config->hostid)) : boot;
    identity->network = boot + (stat("/proc/self/ns/net", &file) == 0 ? file.st_ino : 0);
    identity->shm_device = stat(SHM_FOLDER, &file) == 0 ? file.st_dev + 1 : 0;
    randombytes_buf(&identity->process, sizeof identity->process);
    read_cores(identity);
    gethostname(identity->hostname, sizeof identity->hostname - 1);
}
