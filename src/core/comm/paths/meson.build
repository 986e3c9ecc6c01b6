core_sources += files('gpu_domain.c', 'gpu_peer.c', 'gpu_pinned.c',
                      'paths.c', 'shm.c', 'stage.c', 'vote.c')
core_sources += files('rdma/gpudirect.c', 'rdma/pair.c', 'rdma/rdma.c', 'rdma/regions.c')
