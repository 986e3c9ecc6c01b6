core_sources += files(
  'busy_poll.c', 'epoll.c', 'loop.c', 'socket.c', 'thread.c', 'uring.c')
