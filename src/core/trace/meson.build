core_sources += files('clock_map.c', 'entry.c', 'gpu_clock.c', 'host_ring.c', 'recorder.c',
  'sink.c', 'ticks.c', 'trace_file.c')
