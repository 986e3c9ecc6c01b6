core_sources += files('acceptor.c', 'address.c', 'frame.c', 'identity.c', 'interface.c',
  'liveness.c', 'lookup.c', 'self.c', 'wire.c', 'wire_receive.c', 'wire_send.c')

subdir('bootstrap')
subdir('rdma')
subdir('shm')
subdir('tcp')
