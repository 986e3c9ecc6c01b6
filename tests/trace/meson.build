if not have_chakra
  subdir_done()
endif

# Under a sanitizer a shorter chain must do, for time.
trace_test_flags = ['-DCHAIN_NODES=@0@'.format(get_option('b_sanitize') == 'none' ? 1000000 : 50000),
                    '-DHAS_EMULATOR=@0@'.format(is_variable('emulator_lib').to_int())]
trace_programs = [gyre_exe]
trace_environment = {}
if is_variable('emulator_lib')
  trace_programs += emulator_lib
  trace_environment = {'GLIBC_TUNABLES': emulator_tunables}
endif

test('trace',
     executable('test_trace', '../cli/command.c', 'files.c', 'test_released.c', 'test_replay.c',
                'test_round_trip.c', 'test_views.c',
                include_directories: include_directories('../..'),
                c_args: trace_test_flags, dependencies: [support_dep, trace_dep]),
     args: '--jobs=1', env: trace_environment, depends: trace_programs, suite: 'trace', timeout: 300)
