base_sources += files('config.c', 'launcher.c', 'nccl_variables.c', 'pairs.c', 'parse.c',
  'setting.c')
