core_sources += files('handshake_client.c', 'handshake_server.c', 'member.c', 'rank_assignment.c',
  'root.c', 'root_address.c')
