# Headers here are included as "bench/NAME.h". This folder itself stays off the include path.
bench_include = include_directories('..')

bench_kernel_sources = files('kernels_none.c')
if nvcc.found()
  # Code for the common GPUs, and PTX that the driver compiles for later ones.
  bench_image = custom_target(
    'bench-kernels',
    input: 'kernels/kernels.cu',
    output: 'kernels.fatbin',
    depfile: 'kernels.d',
    command: [nvcc, '-fatbin', '-std=c++17', '-gencode=arch=compute_80,code=sm_80',
              '-gencode=arch=compute_90,code=[sm_90,compute_90]', '-Xfatbin=-compress-all',
              '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'])
  bench_kernel_sources = [files('kernels.c'), custom_target(
    'bench-image',
    input: ['../src/gpu/image.S', bench_image],
    output: 'image.o',
    command: [cc.cmd_array(), '-c', '-DIMAGE="@INPUT1@"', '-Dkernel_image=bench_image',
              '-o', '@OUTPUT@', '@INPUT0@'])]
endif

# Options, timing, checking and reporting, for the command and the peers alike. It calls no library
# under test except through a driver.
bench_lib = static_library(
  'bench',
  'buffers.c', 'burst.c', 'cells.c', 'data.c', 'job.c', 'measure.c', 'start_barrier.c',
  'operands_cache.c', 'operands_norm.c', 'operands_routing.c', 'operation.c', 'options.c',
  'report.c', 'timing.c', bench_kernel_sources,
  include_directories: bench_include,
  implicit_include_directories: false,
  dependencies: common_dep)
bench_dep = declare_dependency(link_with: bench_lib, include_directories: bench_include,
                               dependencies: common_dep)

bench_gyre_dep = declare_dependency(sources: files('driver_gyre.c', 'rma.c'),
                                    dependencies: [bench_dep, gyre_dep])

# A wheel has only the command.
if for_wheel
  subdir_done()
endif

foreach name : ['recovery', 'scale']
  executable('bench-' + name, name + '.c', 'forked.c', include_directories: private_include,
             implicit_include_directories: false, dependencies: [gyre_dep, dependency('threads')])
endforeach

# The peers, for bench/compare and bench/sweep. They are not installed.
bench_gpu_peers = []
if nvcc.found()
  foreach peer : ['hostfunc', 'nccl']
    bench_gpu_peers += executable('bench-' + peer, 'peer_@0@.c'.format(peer),
                                  dependencies: bench_gyre_dep,
                                  implicit_include_directories: false)
  endforeach
  bench_gpu_peers += executable(
    'bench-kernels', 'ipc.c', 'kernel_peers/cubin.c', 'kernel_peers/flashinfer.c',
    'kernel_peers/main.c', 'kernel_peers/symm_mem.c', 'kernel_peers/vllm.c',
    dependencies: bench_gyre_dep, implicit_include_directories: false)
endif

floor_sources = files('floor/main.c', 'floor/shm.c', 'floor/tcp.c')
if nvcc.found()
  floor_sources += files('floor/gpu.c', 'ipc.c')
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
