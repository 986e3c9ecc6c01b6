# These are about processes, forks and limits, where ThreadSanitizer adds only time and trouble.
if get_option('b_sanitize') == 'thread'
  subdir_done()
endif

seam = []
foreach name : ['malloc', 'calloc', 'aligned_alloc', 'realloc', 'free', 'mmap64', 'munmap',
                'mprotect', 'madvise', 'memfd_create', 'ftruncate64', 'fstat64', 'stat64', 'fchmod',
                'fcntl64', 'open64', 'eventfd', 'epoll_create1', 'epoll_ctl', 'poll', 'socket',
                'socketpair', 'bind', 'listen', 'connect', 'accept4', 'shutdown', 'getsockname',
                'setsockopt', 'getsockopt', 'sendmsg', 'recvmsg', 'recv', 'getifaddrs',
                'gethostname', 'sched_getaffinity', 'pthread_create', 'io_uring_queue_init',
                'getaddrinfo', 'opendir', 'wire_post', 'wire_send', 'connector_start']
  seam += '-Wl,--wrap=' + name
endforeach

has_driver = is_variable('emulator_lib')

# The library is linked in whole, ahead of the shared one, so that the seam can come between.
test_faults = executable(
  'test_faults',
  'caller.c', 'life.c', 'seam.c', '../recovery/survivors.c',
  '../messages/payload.c', '../host/paths.c', '../host/tally.c', '../host/trial.c',
  'test_blame.c', 'test_death.c', 'test_guest.c', 'test_injection.c', 'test_leaving.c',
  'test_limits.c', 'test_outage.c', 'test_own_trouble.c', 'test_partition.c', 'test_strays.c',
  has_driver ? ['test_driver.c', 'test_max_blocks.c'] : [],
  link_whole: core_lib,
  link_args: seam,
  dependencies: [support_dep, core_deps, gpu_dep, reference_dep, libm])

fault_suites = ['injection', 'leaving', 'strays']
if get_option('b_sanitize') == 'none'
  fault_suites += ['blame', 'death', 'endurance', 'guest', 'limits', 'outage',
                   'own_trouble', 'partition']
endif
foreach suite : fault_suites
  test(suite, test_faults, args: ['--jobs=1', '--filter=@0@/*'.format(suite)], suite: 'faults',
       timeout: 600)
endforeach

if has_driver
  test('driver', test_faults, args: ['--jobs=1', '--filter=driver/*'], suite: 'faults',
       env: emulated, depends: emulator_lib, timeout: 600)
  test('proxy', executable('test_proxy', 'test_proxy.c', dependencies: [support_dep, gpu_rig_dep]),
       args: '--jobs=1', suite: 'faults', env: emulated, depends: emulator_lib, timeout: 600)
endif
