core_sources += files('gpu_peer.c', 'gpudirect.c', 'paths.c', 'rdma.c', 'shm.c', 'stage.c',
  'vote.c')
