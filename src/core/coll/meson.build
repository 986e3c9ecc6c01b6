core_sources += files('broadcast_bytes.c', 'coll_queue.c', 'dispatch.c', 'executor.c', 'moe.c',
  'moe_rows.c', 'reducer.c', 'rmsnorm.c', 'shm_coll.c', 'shm_pipeline.c', 'shm_rounds.c',
  'shm_single_copy.c', 'shm_two_shot.c', 'stall.c')
