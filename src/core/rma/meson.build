core_sources += files('gpu_map.c', 'notice.c', 'origin.c', 'put_get.c', 'rkey.c', 'stream.c',
  'target.c')
