core_sources += files('remedy.c', 'status.c', 'status_socket.c', 'survey_machine.c',
  'survey_path.c')
