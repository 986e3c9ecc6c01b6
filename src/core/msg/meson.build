core_sources += files('recv.c', 'requests.c', 'rndv_get.c', 'send.c', 'tag_match.c')
