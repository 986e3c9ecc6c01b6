/* The table of Gyre's file descriptors, so that a forked child can close them all: a child that
 * kept a socket open would hide its parent's death from the peers. None becomes 0, 1 or 2, where
 * the application has closed those and its printf would land in a socket. Any thread. */
#pragma once

/* Registers the descriptor that `call` returns, with no fork in between. Gives -1 and sets errno
 * on failure. `call` must not block. */
#define descriptor_open(call) (descriptor_lock(), descriptor_unlock(descriptor_adopt(call)))

/* The parts of descriptor_open, for calls that yield several. Both pass `fd` through. */
void descriptor_lock(void);
int descriptor_adopt(int fd);
int descriptor_unlock(int fd);

/* Around work that may block, in which a library may open descriptors for us. Those stay above 2
 * as well. The end keeps errno. */
void descriptor_guard_begin(void);
void descriptor_guard_end(void);

/* As dup, but it gives the same number and cannot fail. That then needs one more close. */
int descriptor_share(int fd);

/* Closes `*fd` unless it is -1, and makes it -1. */
void descriptor_close(int *fd);

/* Registers a descriptor that a library owns, until just before the library closes it. */
void descriptor_borrow(int fd);
void descriptor_give_back(int fd);
