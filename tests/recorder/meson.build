test_record = executable(
  'test_record',
  'traced.c', '../host/paths.c', '../../src/core/trace/clock_map.c',
  'test_clock_map.c', 'test_format.c', 'test_status.c', 'test_trace.c',
  c_args: '-DGYRE_COMMAND="@0@"'.format(gyre_exe.full_path()),
  dependencies: [support_dep, base_dep])

test('record', test_record, args: '--jobs=1', depends: gyre_exe, suite: 'record', timeout: 300)
