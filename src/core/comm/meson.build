core_sources += files('alloc.c', 'comm.c', 'connect.c', 'create.c', 'departure.c', 'destroy.c', 'engines.c', 'frames.c',
  'goodbye.c', 'graph.c', 'grow.c', 'heartbeat.c', 'join.c', 'lifecycle.c', 'peers.c', 'setup_call.c',
  'split.c', 'suspend.c', 'tracing.c')

subdir('paths')
subdir('shrink')
