/* The guest's network, for a test or its ranks. Changing it is refused anywhere but in rdma-vm. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The settings of a job whose every pair is on RDMA. */
#define OVER_RDMA "transport=rdma rdma=on"

bool guest_is_here(void);

/* Runs a shell command, which must succeed, and returns its output until the next call. */
const char *guest_run(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A counter of a device, such as "sent_pkts". */
uint64_t guest_counter(const char *device, const char *name);

/* The bytes that have passed the loopback interface, where the ranks' TCP goes. */
uint64_t guest_loopback_bytes(void);

/* Lays cable number N (1 to 24): the interfaces leftN and rightN, with the devices rxe_leftN and
 * rxe_rightN. Packets between two users of one device pass no interface, so faults need two. */
void guest_lay_cable(int number);

/* Like a switch with a small MTU. */
void guest_drop_large_packets(int cable);
