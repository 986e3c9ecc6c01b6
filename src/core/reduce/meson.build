# kernels.c is compiled once for each level; reduce.c picks one at run time.
reduce_levels = [['portable', ['-DVECTOR_BYTES=16']]]
if host_machine.cpu_family() == 'x86_64'
  reduce_levels += [['avx2', ['-DVECTOR_BYTES=32', '-mavx2', '-mf16c']],
                    ['avx512', ['-DVECTOR_BYTES=64', '-mavx512f', '-mavx512bw', '-mavx512dq']]]
endif

reduce_objects = []
foreach level : reduce_levels
  level_lib = static_library('gyre-reduce-' + level[0],
                             files('kernels.c'),
                             c_args: ['-DKERNELS=kernels_' + level[0]] + level[1],
                             include_directories: private_include,
                             gnu_symbol_visibility: 'hidden',
                             build_by_default: false)
  reduce_objects += level_lib.extract_all_objects(recursive: false)
endforeach

reduce_lib = static_library('gyre-reduce',
                            files('average64.c', 'normalise.c', 'quantise.c', 'reduce.c',
                                  'scaled.c'),
                            objects: reduce_objects,
                            dependencies: [base_dep, libm],
                            gnu_symbol_visibility: 'hidden')
reduce_dep = declare_dependency(link_with: reduce_lib, dependencies: base_dep)
