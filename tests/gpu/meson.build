if not nvcc.found()
  subdir_done()
endif

gpu_rig_dep = declare_dependency(
  link_with: static_library(
    'gpu-rig', 'app.c', 'crowded.c', 'rig.c', 'rig_memory.c', 'stuck.c', 'trial.c',
    '../host/tally.c', '../messages/gpu_payload.c', '../messages/payload.c',
    '../host/trial.c', '../../src/core/device/gpu_tuning.c', '../../src/base/op_table.c',
    include_directories: support_include,
    implicit_include_directories: false,
    dependencies: [cuda_loader_dep, criterion.partial_dependency(compile_args: true)]),
  dependencies: [support_dep, conformance_dep, cuda_loader_dep])

# scripts/gpu-check runs the first under MPS, the second without, the third under compute-sanitizer.
gpu_tests = executable(
  'gpu-tests',
  'test_allreduce.c', 'test_completion.c', 'test_ending.c', 'test_failure.c', 'test_order.c',
  'test_conformance.c', 'test_interference.c', 'test_refusal.c',
  'test_groups.c', '../messages/several.c',
  'test_recording.c', '../recorder/traced.c',
  'test_fused.c', 'test_hosts.c', 'test_memory.c', 'test_moe.c', 'test_streams.c',
  'test_messages.c', 'test_poison.c', 'test_suspension.c', 'test_zero_copy.c',
  dependencies: [gpu_rig_dep, getenv_spy_dep, base_dep],
  export_dynamic: true) # so that the driver gets the spy's getenv
gpu_fault_tests = executable('gpu-fault-tests', 'test_faults.c', 'test_many_ranks.c',
                             'test_recovery.c', 'test_rma.c',
                             dependencies: gpu_rig_dep)
gpu_memcheck = executable(
  'gpu-memcheck', 'memcheck.c', 'app.c', '../support/check.c', '../support/port.c',
  include_directories: support_include,
  dependencies: [gyre_dep, sample_dep, cuda_loader_dep])

# One job at a time: kernels that wait for each other must all fit on the GPU at once.
foreach name, program : {'gpu': gpu_tests, 'gpu-faults': gpu_fault_tests}
  test(name, program, args: '--jobs=1', suite: 'gpu', is_parallel: false, timeout: 1200)
endforeach

if is_variable('emulator_lib')
  emulated = environment({'GPU_TESTS_EMULATED': '1'})
  emulated.prepend('LD_LIBRARY_PATH', emulator_dir)
  emulated.set('GLIBC_TUNABLES', emulator_tunables)
  # Its threads never end, for which ThreadSanitizer would hold each process up for a second.
  emulated.append('TSAN_OPTIONS', 'atexit_sleep_ms=0')
  # Under it the emulator cannot count traffic, as kernels see their peers' memory at other addresses.
  counting_tests = get_option('b_sanitize') == 'thread' ? [] : ['test_traffic.c']
  gpu_proof_tests = executable('gpu-proof-tests', 'test_freed_input.c', 'test_proof.c',
                               counting_tests, dependencies: gpu_rig_dep)
  foreach name, program : {'gpu': gpu_tests, 'gpu-faults': gpu_fault_tests,
                           'gpu-proof': gpu_proof_tests}
    test('emulated-' + name, program, args: '--jobs=1', suite: 'emulated', env: emulated,
         depends: emulator_lib, is_parallel: false, timeout: 600)
  endforeach
  test('emulated-gpu-memcheck', gpu_memcheck, suite: 'emulated', env: emulated,
       depends: emulator_lib, is_parallel: false, timeout: 300)
endif
