# What the command's parts and the benchmarks share. None of it calls libgyre.
cuda_loader_dep = dependency('', required: false)
if nvcc.found()
  cuda_loader_lib = static_library('cuda-loader', 'cuda.c', include_directories: private_include,
                                   implicit_include_directories: false,
                                   dependencies: [cuda_headers_dep, libdl, threads])
  cuda_loader_dep = declare_dependency(link_with: cuda_loader_lib,
                                       include_directories: private_include,
                                       dependencies: [cuda_headers_dep, libdl, threads])
endif

common_lib = static_library('cli-common', 'array.c', 'escape.c', 'flag.c', 'json.c', 'say.c',
                            nvcc.found() ? 'device.c' : 'device_none.c',
                            implicit_include_directories: false,
                            dependencies: [base_dep, cuda_loader_dep])
common_dep = declare_dependency(link_with: common_lib,
                                dependencies: [base_dep, cuda_loader_dep, libm])
