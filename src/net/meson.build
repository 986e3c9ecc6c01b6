core_sources += files(
  'acceptor.c', 'address.c', 'dial.c', 'gate.c', 'identity.c', 'interface.c', 'liveness.c', 'lookup.c',
  'meeting.c', 'member.c', 'parcel.c', 'seating.c', 'self.c', 'shm.c', 'shm_folder.c', 'tcp.c',
  'venue.c', 'wire.c')

subdir('rdma')
core_sources += files('socket_owner.c')
