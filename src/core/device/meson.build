core_sources += files('completion.c', 'enqueue.c', 'group_launch.c', 'proxy.c', 'select_kernel.c')
