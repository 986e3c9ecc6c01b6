core_sources += files('consensus.c', 'consensus_heartbeat.c', 'consensus_links.c',
  'consensus_wires.c', 'shrink.c')
