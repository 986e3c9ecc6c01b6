test_messages = executable(
  'test_messages',
  'payload.c', 'resident.c', 'several.c', '../host/paths.c', '../host/sandbox.c',
  '../host/tally.c', '../host/trial.c',
  'test_completion.c', 'test_ending.c', 'test_flood.c', 'test_footprint.c', 'test_groups.c',
  'test_goodbye.c', 'test_heartbeats.c', 'test_matching.c', 'test_memory.c', 'test_piles.c',
  'test_driving.c', 'test_sharing.c', 'test_single_copy.c', 'test_split.c', 'test_unknown_length.c',
  dependencies: [support_dep, reference_dep, libm])

message_suites = ['completion', 'ending', 'flood', 'goodbye', 'groups', 'heartbeats', 'matching',
                  'driving', 'memory', 'sharing', 'single_copy', 'split', 'unknown_length']
# A sanitizer's own memory and time would drown the figures.
if get_option('b_sanitize') == 'none'
  message_suites += ['footprint', 'piles']
endif
foreach suite : message_suites
  test('messages-' + suite, test_messages, args: ['--jobs=1', '--filter=@0@/*'.format(suite)],
       suite: 'messages', timeout: 600)
endforeach
