# These run on one thread.
if get_option('b_sanitize') == 'thread'
  subdir_done()
endif

test('reduce',
     executable('test_reduce',
                files('harness.c', 'test_answers.c', 
                      'test_reduce.c', 'test_mode.c',
                      'test_patterns.c', 'test_reference.c'),
                dependencies: [criterion, reduce_dep, reference_dep]),
     suite: 'reduce',
     timeout: 120)
