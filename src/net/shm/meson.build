core_sources += files('fd_message.c', 'shm.c', 'shm_folder.c')
