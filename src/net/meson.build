core_sources += files('acceptor.c', 'address.c', 'frame.c', 'identity.c', 'interface.c',
  'liveness.c', 'lookup.c', 'self.c', 'wire.c')

subdir('bootstrap')
subdir('rdma')
subdir('shm')
subdir('tcp')
