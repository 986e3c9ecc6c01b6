/* Which module gets each kind of frame that comes from a peer. The loop's thread. */
#pragma once

#include "core/comm/comm.h"

extern const struct frame_route frame_routes[FRAME_KINDS];
