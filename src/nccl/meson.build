# NCCL exports each function a second time, with a "p" in front, for profilers that wrap it. Only
# the one that its header hides has no such alias.
profiling_aliases = []
foreach word : import('fs').read('functions.h').replace('X(', 'X ').replace('*', ' ').split()
  name = word.split('(')[0].strip(',')
  if name != word and name.startswith('nccl') and not name.endswith('Internal')
    profiling_aliases += '-Wl,--defsym=p@0@=@0@'.format(name)
  endif
endforeach

# libnccl.so.2, on gyre.h alone. It goes into a folder that the loader does not search, so that it
# never takes the place of NVIDIA's by accident. src/cli/preload.c knows both of its places.
nccl_lib = shared_library(
  'nccl',
  'collectives.c', 'comm.c', 'create.c', 'derive.c', 'driver.c', 'error.c', 'formation.c',
  'group.c', 'handle.c', 'id.c', 'memory.c', 'operation.c', 'parameters.c', 'properties.c',
  'reclaimer.c', 'runtime.c', 'scaling.c', 'state.c', 'streams.c', 'suspend.c', 'thread.c',
  'unsupported.c',
  include_directories: include_directories('..'),
  implicit_include_directories: false,
  dependencies: [gyre_dep, threads, libdl, libm],
  gnu_symbol_visibility: 'hidden',
  link_args: [profiling_aliases, '-Wl,-z,nodelete'], # a thread of its own may still be running
  kwargs: for_wheel ? {'name_suffix': 'so.2'} : {'soversion': '2'},
  install: true,
  install_dir: install_libdir / 'gyre',
  install_rpath: '$ORIGIN/..')

configure_file(input: 'missing_symbols.py', output: 'missing_symbols.py', copy: true,
               install_dir: install_libdir / 'gyre')
