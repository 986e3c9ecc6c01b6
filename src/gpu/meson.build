if not nvcc.found()
  message('nvcc is missing or CUDA is disabled: building without GPU collectives')
  gpu_sources = files('absent.c')
  gpu_dep = declare_dependency()
  subdir_done()
endif

# A distribution's toolkit has its headers in the compiler's own path.
cuda_include = import('fs').parent(nvcc.full_path()) / '..' / 'include'
cuda_headers_dep = declare_dependency(
  compile_args: cc.has_header('cuda.h') ? [] : ['-isystem', cuda_include])

if get_option('kernel_image') != ''
  kernel_image = files(get_option('kernel_image'))
else
  known_archs = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  nvcc_targets = ['-gencode=arch=compute_80,code=compute_80']
  # See kernels/prims/primitives.cuh.
  release = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
  foreach arch : get_option('gpu_archs')
    if 'sm_' + arch in known_archs
      features = release.version_compare('<12.8') ? '80' : arch
      nvcc_targets += '-gencode=arch=compute_@0@,code=sm_@1@'.format(features, arch)
    endif
  endforeach

  kernel_image = custom_target(
    'kernels',
    input: 'kernels/kernels.cu',
    output: 'kernels.fatbin',
    depfile: 'kernels.d',
    command: [nvcc, '-fatbin', '-std=c++17', '--threads=2', nvcc_targets,
              '-Xfatbin=-compress-all',
              '-fmad=false', '-ftz=false', '-prec-div=true', # the same bits as on the CPU
              get_option('werror') ? ['-Werror=all-warnings'] : [],
              '-I' + meson.project_source_root() / 'include',
              '-I' + meson.project_source_root() / 'src',
              '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'])
endif

# Generated, so that the build knows to assemble it again when the kernels change.
embedded_image = custom_target(
  'kernel-image',
  input: ['image.S', kernel_image],
  output: 'image.o',
  command: [cc.cmd_array(), '-c', '-DIMAGE="@INPUT1@"', '-o', '@OUTPUT@', '@INPUT0@'])

gpu_sources = [files('context.c', 'copier.c', 'deferred_free.c', 'device.c', 'driver.c', 'event.c',
                     'gpudirect.c', 'graph_capture.c', 'import.c', 'inventory.c', 'ipc.c',
                     'launch.c', 'registration.c', 'stream.c', 'suspend.c', 'window.c'),
               embedded_image]
gpu_dep = cuda_headers_dep
