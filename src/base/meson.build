base_sources += files('autotune.c', 'bytes.c', 'copy.c', 'death_mutex.c', 'descriptor.c', 'dtype.c', 'error.c', 'fork.c',
  'handle.c', 'log.c', 'moe_fault.c', 'op_desc.c', 'op_table.c', 'rank_set.c', 'shared_mem.c', 'span.c',
  'tree.c', 'utf8.c', 'wait.c', 'wait_history.c')
