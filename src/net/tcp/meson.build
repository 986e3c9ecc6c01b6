core_sources += files('data_sockets.c', 'socket_owner.c', 'stripes.c', 'tcp.c')
