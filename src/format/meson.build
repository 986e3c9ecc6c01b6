base_sources += files('status_format.c', 'trace_format.c')
