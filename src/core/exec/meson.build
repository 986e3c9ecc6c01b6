core_sources += files('asker.c', 'board.c', 'board_rounds.c', 'buffer.c', 'dock.c', 'errand.c',
  'executor.c', 'expiry.c', 'folder.c', 'gpu_jobs.c', 'gpu_work.c', 'group.c', 'haul.c', 'holdup.c',
  'keeper.c', 'lane.c', 'mailbox.c', 'normed.c', 'post.c', 'pulling.c', 'queue.c', 'receiving.c',
  'relay.c', 'request.c', 'routed.c', 'sending.c', 'team.c', 'unsized.c', 'vigil.c', 'watch.c')
