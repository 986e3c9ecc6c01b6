# A sanitizer's runtime would have to be preloaded too.
is_plain = get_option('b_sanitize') == 'none'
nccl_check = find_program('check')
nccl_checks = ['exports_exactly_the_listed_functions', 'is_preloaded_from_a_build',
               'is_preloaded_from_an_installation', 'names_the_symbols_that_clients_miss']
foreach name : is_plain ? nccl_checks : []
  test('nccl-' + name, nccl_check, args: [name, meson.project_build_root()],
       depends: [gyre_exe, gyre_static, nccl_lib], suite: 'nccl')
endforeach

if not nvcc.found()
  subdir_done()
endif
nvidias_include = meson.project_source_root() / 'build-nccl' / 'include'
if not import('fs').is_file(nvidias_include / 'nccl.h')
  warning('skipping the tests that need NCCL\'s headers: run tests/nccl/get-headers, and reconfigure')
  test('nccl-without-headers', find_program('sh'), args: ['-c', 'exit 77'], suite: 'nccl')
  subdir_done()
endif

# With NCCL's headers, which come before any other release's, and our library.
nccl_tests = executable(
  'nccl-tests',
  'test_benchmarks.c', 'test_failures.c', 'test_growth.c', 'test_leftovers.c', 'test_life.c',
  'test_operations.c', 'test_queries.c', 'test_streams.c', 'test_suspension.c', 'test_variables.c',
  'facts.c', 'user.c', '../gpu/app.c',
  include_directories: include_directories('../../build-nccl/include', is_system: true),
  link_with: [nccl_lib,
              static_library('our-facts', 'facts.c', c_args: '-DOURS',
                             include_directories: support_include)],
  dependencies: [support_dep, cuda_loader_dep])
test('nccl', nccl_tests, args: '--jobs=1', suite: 'gpu', is_parallel: false, timeout: 300)

if is_plain
  test('nccl-lists_exactly_nccls_functions', nccl_check, suite: 'nccl',
       args: ['lists_exactly_nccls_functions', meson.project_build_root()])
endif
if is_variable('emulator_lib')
  test('emulated-nccl', nccl_tests, args: '--jobs=1', suite: ['nccl', 'emulated'], env: emulated,
       depends: emulator_lib, is_parallel: false, timeout: 300)
  if is_plain
    test('emulated-nccl-ctypes', gyre_exe, args: ['run', '--nccl', '-n3', files('ctypes_job.py')],
         suite: ['nccl', 'emulated'], env: emulated, depends: [emulator_lib, nccl_lib], timeout: 60)
  endif
endif
