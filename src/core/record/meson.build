core_sources += files('clock_map.c', 'entry.c', 'gpu_clock.c', 'logbook.c', 'recorder.c', 'sink.c',
  'ticks.c', 'trace_file.c')
