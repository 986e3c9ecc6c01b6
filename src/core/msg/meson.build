core_sources += files('drive.c', 'laggard.c', 'recv.c', 'requests.c', 'rndv_get.c', 'send.c',
  'tag_match.c')
