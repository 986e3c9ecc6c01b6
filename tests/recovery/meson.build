test_recovery = executable(
  'test_recovery',
  'survivors.c', '../host/paths.c', '../host/tally.c', '../host/trial.c',
  'test_grow.c', 'test_stall.c', 'test_shrink.c', 'test_sparse.c',
  dependencies: [support_dep, reference_dep, libm])

foreach suite : ['grow', 'stall', 'shrink', 'sparse']
  test(suite, test_recovery, args: ['--jobs=1', '--filter=@0@/*'.format(suite)], suite: 'recovery',
       timeout: 300)
endforeach
