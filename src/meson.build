base_sources = []
foreach part : ['base', 'config', 'format']
  subdir(part)
endforeach

base_lib = static_library('gyre-base', base_sources,
                          include_directories: private_include,
                          dependencies: threads,
                          gnu_symbol_visibility: 'hidden')
base_dep = declare_dependency(link_with: base_lib, include_directories: private_include,
                              dependencies: threads)

subdir('core/reduce')
subdir('gpu')

core_sources = [gpu_sources]
foreach part : ['loop', 'net', 'core/plan', 'core/trace', 'core/op', 'core/msg', 'core/coll',
                'core/device', 'core/rma', 'core/comm', 'core/diag', 'core/api']
  subdir(part)
endforeach

core_deps = [base_dep, reduce_dep, liburing, libsodium, threads, libdl, librt]
core_lib = static_library('gyre-core', core_sources,
                          dependencies: [core_deps, gpu_dep],
                          gnu_symbol_visibility: 'hidden')
# For tests that reach inside.
core_dep = declare_dependency(link_with: core_lib, dependencies: core_deps)

subdir('libgyre')
