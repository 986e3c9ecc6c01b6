core_sources += files('broadcast_bytes.c', 'coll_queue.c', 'dispatch.c', 'executor.c', 'reducer.c',
  'rmsnorm.c', 'shm_allreduce.c', 'shm_coll.c', 'stall.c')
