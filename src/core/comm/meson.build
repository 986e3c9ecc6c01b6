core_sources += files('alloc.c', 'connect.c', 'create.c', 'destroy.c', 'grow.c', 'join.c',
  'peers.c', 'setup_call.c', 'split.c', 'suspend.c', 'tracing.c')

subdir('paths')
subdir('shrink')
