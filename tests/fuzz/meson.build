# These link only with clang; the script `run` builds them.
executable('fuzz_settings', 'fuzz_settings.c',
           link_args: '-fsanitize=fuzzer', dependencies: base_dep, build_by_default: false)
executable('fuzz_wire', 'fuzz_wire.c', 'line.c',
           link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=socket'],
           dependencies: core_dep, build_by_default: false)
if have_chakra
  foreach target : ['recording', 'chakra']
    executable('fuzz_' + target, 'fuzz_@0@.c'.format(target),
               link_args: '-fsanitize=fuzzer', dependencies: trace_dep, build_by_default: false)
  endforeach
endif

if get_option('b_sanitize') == 'none'
  smoke = find_program('./smoke')
  test('settings', smoke, args: ['settings', base_lib], suite: 'fuzz', timeout: 300)
  test('wire', smoke, args: ['wire', core_lib, reduce_lib, base_lib], suite: 'fuzz', timeout: 300)
  foreach target : have_chakra ? ['recording', 'chakra'] : []
    test(target, smoke, args: [target, trace_lib, common_lib, base_lib], suite: 'fuzz', timeout: 300)
  endforeach
endif
