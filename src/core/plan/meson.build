core_sources += files('allreduce.c', 'build.c', 'call.c', 'choose.c',
  'layout.c', 'move.c', 'reducescatter.c')
