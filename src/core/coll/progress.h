/* What an engine says after a bounded amount of work on a collective. */
#pragma once

enum progress {
    PROGRESS_WAITING, /* for a peer */
    PROGRESS_MADE,
    PROGRESS_DONE
};
