# Headers here are included as "bench/NAME.h". This folder itself stays off the include path.
bench_include = include_directories('..')

unfused_sources = files('unfused_none.c')
if nvcc.found()
  # PTX alone, which is quick to make, and which the driver compiles for whatever GPU there is.
  unfused_image = custom_target(
    'unfused-kernel',
    input: 'unfused.cu',
    output: 'unfused.fatbin',
    depend_files: ['unfused.cuh', 'unfused_arguments.h'],
    command: [nvcc, '-fatbin', '-std=c++17', '-gencode=arch=compute_80,code=compute_80',
              '-gencode=arch=compute_90,code=compute_90', '-o', '@OUTPUT@', '@INPUT@'])
  unfused_sources = [files('unfused.c'), custom_target(
    'unfused-image',
    input: ['../src/gpu/image.S', unfused_image],
    output: 'unfused-image.o',
    command: [cc.cmd_array(), '-c', '-DIMAGE="@INPUT1@"', '-Dkernel_image=unfused_image',
              '-o', '@OUTPUT@', '@INPUT0@'])]
endif

# Options, timing, checking and reporting, for the command and the peers alike. It calls no library
# under test except through a driver.
bench_lib = static_library(
  'bench',
  'buffers.c', 'burst.c', 'data.c', 'job.c', 'measure.c', 'start_barrier.c',
  'operands_cache.c', 'operands_norm.c', 'operands_routing.c', 'operation.c', 'options.c',
  'report.c', 'timing.c', unfused_sources,
  include_directories: bench_include,
  implicit_include_directories: false,
  dependencies: common_dep)
bench_dep = declare_dependency(link_with: bench_lib, include_directories: bench_include,
                               dependencies: common_dep)

bench_gyre_dep = declare_dependency(sources: files('driver_gyre.c', 'rma.c'),
                                    dependencies: [bench_dep, gyre_dep])

executable('bench-recovery', 'recovery.c', include_directories: private_include,
           implicit_include_directories: false, dependencies: gyre_dep)

# The peers, for bench/compare. They are not installed.
bench_gpu_peers = []
if nvcc.found()
  foreach peer : ['hostfunc', 'nccl']
    bench_gpu_peers += executable('bench-' + peer, 'peer_@0@.c'.format(peer),
                                  dependencies: bench_gyre_dep,
                                  implicit_include_directories: false)
  endforeach
endif

floor_sources = files('floor/main.c', 'floor/shm.c', 'floor/tcp.c')
if nvcc.found()
  floor_sources += files('floor/gpu.c')
endif
bench_floor = executable('bench-floor', floor_sources, dependencies: bench_gyre_dep,
                         c_args: '-DFLOOR_HAS_GPU=@0@'.format(nvcc.found().to_int()),
                         implicit_include_directories: false)

mpi = dependency('mpi', language: 'c', required: false, include_type: 'system')
# What a comparison with MPI runs, beside the command.
bench_mpi = [bench_floor]
# Open MPI's launcher comes with a compiler wrapper, but without the headers.
if mpi.found() and cc.has_header('mpi.h', dependencies: mpi)
  bench_mpi += executable('bench-mpi', 'peer_mpi.c', dependencies: [bench_dep, mpi],
                          implicit_include_directories: false)
endif
