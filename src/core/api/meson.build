core_sources += files('arguments.c', 'checks.c', 'collectives.c', 'communicator.c', 'completion.c',
  'counters.c', 'handles.c', 'layers.c', 'library.c', 'memory.c', 'messages.c', 'operation.c',
  'recovery.c', 'streams.c', 'surveys.c', 'suspension.c', 'transfers.c')
