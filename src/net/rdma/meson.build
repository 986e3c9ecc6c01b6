core_sources += files('port_choice.c', 'route.c')
if have_rdma
  core_sources += files(
    'access.c', 'connect.c', 'gpudirect.c', 'events.c', 'nic.c', 'recv.c', 'link.c', 'memory.c',
    'send.c', 'port.c', 'probe.c', 'queue_pair.c', 'verbs.c', 'window.c', 'work.c')
else
  message('The headers of libibverbs or librdmacm are missing, or RDMA is disabled: building without it')
  core_sources += files('absent.c')
endif
