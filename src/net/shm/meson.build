core_sources += files('fd_message.c', 'ring.c', 'shm.c', 'shm_folder.c')
