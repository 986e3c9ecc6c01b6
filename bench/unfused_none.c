/* unfused.h for a build without CUDA, which finds no GPU and so never comes here. */
#include "bench/unfused.h"

#include <stdlib.h>

struct unfused unfused_load(void)
{
    abort();
}

void unfused_launch(struct unfused unfused, void *stream, const struct call *call)
{
    (void)unfused;
    (void)stream;
    (void)call;
    abort();
}
