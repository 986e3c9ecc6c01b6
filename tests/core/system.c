/* What the core asks of the operating system, answered for the pretended process that is running.
 */
#include "network.h"
#include "wrap.h"

#include <pthread.h>

/* Or any process that tests a set-up call would run the application-thread work of all. */
WRAP(pthread_t, pthread_self, void)
{
    return (pthread_t)(uintptr_t)world_current();
}

WRAP(bool, address_is_own, const struct address *address)
{
    struct address own = network_address(world_current()->host, address_port(address));
    return address_equal(address, &own);
}

WRAP(void, randombytes_buf, void *buffer, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)dice_roll(&world_current()->world->dice);
}

/* No thread sleeps, so these two would only take time. */
WRAP(void, word_wake, const void *word)
{
    (void)word;
}

WRAP(void, eventfd_ring, int fd)
{
    (void)fd;
}
