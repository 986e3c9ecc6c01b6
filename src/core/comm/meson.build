core_sources += files('agree.c', 'alloc.c', 'council.c', 'council_links.c', 'council_silence.c',
  'council_wires.c', 'create.c', 'end.c', 'gpu_direct.c', 'gpu_paths.c', 'grow.c', 'host_paths.c',
  'join.c', 'mesh.c', 'peers.c', 'rdma_paths.c', 'remedy.c', 'setup_call.c', 'shrink.c', 'split.c',
  'stage.c', 'status.c', 'status_socket.c', 'survey_machine.c', 'survey_path.c', 'suspend.c',
  'tracing.c')
