core_sources += files('completion.c', 'enqueue.c', 'gpu_tuning.c', 'group_launch.c',
  'hierarchical.c', 'moe_job.c', 'proxy.c', 'proxy_descs.c', 'proxy_layout.c',
  'select_kernel.c', 'zero_copy.c')
