# Found from the executable's own place, the library is found under any prefix, even a moved one.
library_path = get_option('prefix') / get_option('libdir')
if for_wheel
  library_path = '$ORIGIN/../lib'
elif not get_option('bindir').startswith('/') and not get_option('libdir').startswith('/')
  library_path = '$ORIGIN'
  foreach folder : get_option('bindir').split('/')
    library_path = library_path / '..'
  endforeach
  library_path = library_path / get_option('libdir')
endif

subdir('trace')
summary({'Chakra traces and replay': have_chakra}, bool_yn: true)

gyre_exe = executable('gyre', 'bench.c', 'clients.c', 'doctor.c', 'facts.c', 'launch.c', 'main.c',
                      'orphans.c', 'preload.c', 'run.c', 'spawn.c', 'status.c', 'status_write.c',
                      dependencies: [bench_gyre_dep, trace_commands_dep, libdl],
                      implicit_include_directories: false,
                      install: true,
                      install_dir: install_bindir,
                      install_rpath: library_path)
