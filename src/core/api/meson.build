core_sources += files(
  'arguments.c', 'checks.c', 'collectives.c', 'communicator.c', 'completion.c', 'layers.c', 'library.c',
  'memory.c', 'messages.c', 'operation.c', 'recovery.c', 'streams.c', 'surveys.c', 'suspension.c', 'transfers.c')
core_sources += files('counters.c', 'handles.c')
