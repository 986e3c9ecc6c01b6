/* /dev/shm. All that Gyre keeps there is a socket for each rank of a communicator that is forming.
 * An application's thread, except shm_folder_address. */
#pragma once

#include "net/bootstrap/handshake.h"

#define SHM_FOLDER "/dev/shm"

struct address shm_folder_address(const uint8_t endpoint[ENDPOINT_NAME_BYTES]);

/* Removes the sockets that this user's killed ranks have left. */
void shm_folder_sweep(void);

/* Makes a socket there, and removes it. */
gyre_status shm_folder_try(struct error *error);
