core_sources += files('status.c', 'status_socket.c', 'survey.c')
