core_sources += files('completion.c', 'enqueue.c', 'proxy.c', 'select_kernel.c')
