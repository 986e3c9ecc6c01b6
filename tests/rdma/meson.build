test('rdma-choice',
     executable('test_rdma_choice', 'test_port_choice.c', dependencies: [criterion, core_dep]),
     args: '--jobs=1', suite: 'rdma')

if not have_rdma
  subdir_done()
endif

# An emulated processor is slow enough without a sanitizer: such builds make these only if asked.
plain = get_option('b_sanitize') == 'none'

test_rdma_link = executable(
  'test_rdma_link', 'test_link.c', '../core/ends.c', '../core/stream.c',
  include_directories: support_include,
  dependencies: [criterion, core_dep],
  build_by_default: plain)

with_gpu = is_variable('emulator_lib')
test_rdma = executable(
  'test_rdma', 'guest.c', 'test_collectives.c', 'test_fallback.c', 'test_faults.c',
  'test_resources.c', 'test_routes.c',
  '../conformance/host_memory.c', '../host/paths.c', '../host/trial.c',
  '../host/tally.c', '../messages/payload.c',
  with_gpu ? ['copy_spy.c', 'test_gpu.c'] : [],
  implicit_include_directories: false,
  dependencies: [support_dep, conformance_dep, getenv_spy_dep, with_gpu ? gpu_rig_dep : []],
  build_by_default: plain)

emulated_gpu = with_gpu ? ['env', 'GPU_TESTS_EMULATED=1', 'LD_LIBRARY_PATH=' + emulator_dir,
                           'GLIBC_TUNABLES=' + emulator_tunables] : []

# Each is one boot. The longest start first, to run beside other suites.
foreach name, arguments : plain ? {
  'guest': ['--guest', emulated_gpu, test_rdma, '--filter=!(rdma_collectives)/*'],
  'collectives': ['--any-device', test_rdma, '--filter=rdma_collectives/*'],
  'link': ['--any-device', test_rdma_link],
} : {}
  test('rdma-' + name, find_program('./run'), args: [arguments, '--jobs=1'], suite: 'rdma',
       depends: with_gpu ? emulator_lib : [], priority: 10, timeout: 1000)
endforeach
