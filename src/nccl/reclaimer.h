/* A thread that unmaps what the peers have freed. Gyre does that in its waits, which NCCL's
 * programs never make. It runs while there is a communicator. Any thread. */
#pragma once

void reclaimer_hold(void);
void reclaimer_drop(void);
