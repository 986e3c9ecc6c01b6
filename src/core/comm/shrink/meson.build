core_sources += files('consensus.c', 'consensus_heartbeat.c', 'consensus_links.c',
  'consensus_reports.c', 'consensus_wires.c', 'reach.c', 'shrink.c')
