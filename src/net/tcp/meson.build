core_sources += files('socket_owner.c', 'tcp.c')
