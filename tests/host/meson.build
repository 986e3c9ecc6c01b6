test_host = executable(
  'test_host',
  'allocations.c', 'paths.c', 'sandbox.c', 'tally.c', 'trial.c',
  'test_allreduce.c', 'test_arguments.c', 'test_bootstrap.c', 'test_completion.c', 'test_ending.c',
  'test_environment.c', 'test_failure.c', 'test_handles.c', 'test_harness.c', 'test_jobs.c',
  'test_library.c', 'test_numbering.c', 'test_queue.c', 'test_refusal.c', 'test_resources.c', 'test_threads.c',
  'test_fork.c', 'test_waiting.c',
  dependencies: [support_dep, base_dep, getenv_spy_dep, reference_dep, libm])

host_suites = ['allreduce', 'arguments', 'bootstrap', 'completion', 'ending', 'environment',
               'failure', 'handles', 'harness', 'hosts', 'jobs', 'library', 'liveness', 'mismatch',
               'numbering', 'queue', 'refusal', 'resources', 'threads', 'waiting']
# ThreadSanitizer allows no thread in a forked child.
if get_option('b_sanitize') != 'thread'
  host_suites += 'fork'
endif
foreach suite : host_suites
  test(suite, test_host, args: ['--jobs=1', '--filter=@0@/*'.format(suite)], suite: 'host',
       timeout: 600)
endforeach
