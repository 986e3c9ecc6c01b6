core_sources += files('allreduce.c', 'build.c', 'call.c', 'choose.c', 'gpu_hierarchical.c',
  'layout.c', 'move.c', 'reducescatter.c', 'tuning.c')
