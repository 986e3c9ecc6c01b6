core_sources += files('arguments.c', 'checks.c', 'collectives.c', 'communicator.c', 'completion.c',
  'counters.c', 'fused.c', 'handles.c', 'library.c', 'memory.c', 'messages.c', 'moe.c',
  'moe_create.c', 'operands.c', 'operation.c',
  'recovery.c', 'rma.c', 'streams.c', 'surveys.c', 'suspension.c')
