core_sources += files(
  'agree.c', 'alloc.c', 'council.c', 'council_links.c', 'council_silence.c', 'council_wires.c',
  'create.c', 'end.c', 'gpu_direct.c', 'gpu_paths.c', 'grow.c', 'host_paths.c', 'join.c', 'mesh.c',
  'peers.c', 'rdma_paths.c', 'remedy.c', 'shrink.c', 'split.c', 'stage.c', 'survey_machine.c',
  'survey_path.c')
core_sources += files('status.c', 'status_socket.c', 'tracing.c')
core_sources += files('setup_call.c', 'suspend.c')
