test('net',
     executable('test_net', 'ends.c', 'stream.c', 'test_stripes.c', 'test_ring.c', 'test_transports.c',
                'test_wire.c',
                dependencies: [criterion, core_dep]),
     args: '--jobs=1', suite: 'core', timeout: 300)

# The simulator and the checker run on one thread.
if get_option('b_sanitize') == 'thread'
  subdir_done()
endif

wrapped = []
foreach name : ['malloc', 'calloc', 'aligned_alloc', 'realloc', 'free', 'address_is_own',
                'eventfd_ring', 'pthread_self', 'randombytes_buf', 'word_wake']
  wrapped += '-Wl,--wrap=' + name
endforeach

test('simulation',
     executable('test_simulation', '../conformance/call.c', 'application.c', 'draw.c', 'faults.c',
                'generation.c', 'heap.c', 'judge.c', 'network.c', 'payload.c', 'scenario.c',
                'silence.c', 'system.c', 'test_channels.c', 'test_mishaps.c', 'test_scale.c',
                'test_simulation.c', 'trial.c', 'world.c',
                include_directories: support_include,
                link_args: wrapped,
                dependencies: [criterion, core_dep, reference_dep]),
     args: '--jobs=1', suite: 'core', timeout: 300)

test('plans',
     executable('test_plans', 'goal.c', 'paper.c', 'schedule.c', 'script.c', 'site.c', 'symbols.c',
                'test_checker.c', 'test_geometry.c', 'test_plans.c',
                'test_proxy_layout.c',
                # Sanitizers watch the planner; on the checker they would only take time.
                c_args: cc.get_supported_arguments('-fno-sanitize=all'),
                dependencies: [criterion, core_dep]),
     args: '--jobs=1', suite: 'core', timeout: 300)
