core_sources += files('gpu_peer.c', 'paths.c', 'shm.c', 'stage.c', 'vote.c')
core_sources += files('rdma/gpudirect.c', 'rdma/pair.c', 'rdma/rdma.c')
