faulty_wraps = []
foreach name : ['allreduce', 'broadcast', 'reduce', 'allgather', 'reducescatter', 'alltoall',
                'gather', 'scatter', 'barrier', 'recv', 'allreduce_rmsnorm', 'dispatch', 'put',
                'get', 'group_begin', 'group_end']
  faulty_wraps += '-Wl,--wrap=gyre_' + name
endforeach
gyre_faulty = executable('gyre-faulty', 'faulty.c',
                         objects: gyre_exe.extract_all_objects(recursive: false),
                         link_args: faulty_wraps,
                         dependencies: [bench_dep, gyre_dep, trace_dep])

cli_sources = files('command.c', 'test_bench.c', 'test_data.c', 'test_operations.c', 'test_run.c',
                    'test_usage.c')
cli_sources += files('test_comparison.c', 'test_sweep.c')
cli_programs = [gyre_exe, gyre_faulty, bench_floor]
cli_environment = {}
if is_variable('emulator_lib')
  cli_sources += files('test_emulated.c')
  cli_programs += [emulator_lib, bench_gpu_peers]
  cli_environment = {'GLIBC_TUNABLES': emulator_tunables}
endif
if get_option('b_sanitize') == 'none'
  cli_sources += files('test_doctor.c')
  if is_variable('emulator_lib')
    cli_sources += files('test_doctor_emulated.c')
  endif
endif

test('cli', executable('test_cli', cli_sources,
                       dependencies: [criterion, bench_dep, reference_dep, unoptimized],
                       c_args: '-DBENCH_SOURCE="@0@"'.format(meson.project_source_root() / 'bench')),
     args: '--jobs=1', env: cli_environment, depends: cli_programs, suite: 'cli', timeout: 300)
