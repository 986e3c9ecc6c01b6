core_sources += files('origin.c', 'put_get.c', 'stream.c', 'target.c')
