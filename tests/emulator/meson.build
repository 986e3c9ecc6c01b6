# A libcuda.so.1 that runs the kernels on the CPU: see emulator.h. A test selects it by putting
# emulator_dir in LD_LIBRARY_PATH.
if not nvcc.found() or not is_variable('cuda_headers_dep')
  subdir_done()
endif
if not add_languages('cpp', native: false, required: false)
  warning('there is no C++ compiler: building without the CUDA emulator')
  subdir_done()
endif

emulator_dir = meson.current_build_dir()
# Room for the kernels' shared memory, which is thread-local, in a library that dlopen loads.
emulator_tunables = 'glibc.rtld.optional_static_tls=262144'
emulator_include = include_directories('.')

emulator_args = meson.get_compiler('cpp').get_supported_arguments(
  '-ffp-contract=off',
  '-Wno-unknown-pragmas',
  '-g1', # line numbers only, for a quicker build
  '-ftls-model=initial-exec', # the sanitizers misjudge thread-local blocks that are made on demand
  '-fno-sanitize=vptr', # a C program has no run-time support for these two
  '-fno-sanitize=function')

# With ASan and UBSan, the kernels take four times as long to compile at -O1.
emulator_optimization = get_option('b_sanitize').contains('address') ? 'g' : '1'

emulator_dep = declare_dependency(
  include_directories: [include_directories('include'), private_include],
  dependencies: [cuda_headers_dep, threads, libdl])
emulator_options = ['cpp_std=gnu++17', 'optimization=' + emulator_optimization]

# As one unit, because most of each file's time goes to the same templates.
emulator_driver = static_library(
  'emulator-driver',
  'alias.cpp', 'context.cpp', 'driver.cpp', 'fault.cpp', 'graph.cpp', 'ipc.cpp', 'launch.cpp', 'memory.cpp',
  'shareable.cpp', 'stream.cpp', 'traffic.cpp',
  cpp_args: [emulator_args, '-fno-sanitize=undefined', # none of this is under test
             '-DSHARE_WINDOWS=@0@'.format(get_option('b_sanitize') == 'thread')],
  override_options: emulator_options + ['unity=on', 'unity_size=16'],
  gnu_symbol_visibility: 'inlineshidden',
  dependencies: emulator_dep)

emulator_lib = shared_library(
  'cuda', 'kernels.cpp', '../cli/kernels.cpp',
  soversion: '1',
  cpp_args: emulator_args,
  override_options: emulator_options,
  gnu_symbol_visibility: 'inlineshidden',
  link_whole: emulator_driver,
  dependencies: emulator_dep)

test('emulator',
     executable('test_emulator', 'test_emulator.c',
                link_with: emulator_lib,
                dependencies: [criterion, cuda_headers_dep, threads, unoptimized]),
     env: {'LD_LIBRARY_PATH': emulator_dir},
     suite: 'emulator')

test('emulated-overlap',
     executable('test_overlap', 'test_overlap.cpp', cpp_args: emulator_args,
                override_options: emulator_options, dependencies: emulator_dep),
     suite: 'emulator')
