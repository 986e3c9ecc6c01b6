core_sources += files('app_work.c', 'comm_state.c', 'comm_watch.c', 'completion_queue.c',
  'group.c', 'region.c', 'request.c', 'request_queue.c')
