# One sample of any collective, checked against the reference. It needs no job and no Criterion.
sample_dep = declare_dependency(
  link_with: static_library('sample', 'batch.c', 'call.c', 'layer.c', 'sample.c', 'twin.c', 'way.c',
                            include_directories: support_include,
                            implicit_include_directories: false),
  dependencies: [reference_dep, threads])

# The suite, for any memory. tests/gpu runs it too.
conformance_dep = declare_dependency(
  link_with: static_library(
    'conformance', 'broadcast_bytes.c', 'cases.c', 'disagreements.c', 'dispatch.c', 'gpu_scale.c',
    'huge.c', 'moe.c', 'moe_trial.c', 'refusals.c', 'rmsnorm.c', 'rma.c', 'rma_host.c',
    include_directories: support_include,
    implicit_include_directories: false),
  dependencies: sample_dep)

test_conformance = executable(
  'test_conformance', 'host_memory.c', 'test_host.c', 'test_reference.c', '../host/paths.c',
  '../host/sandbox.c',
  implicit_include_directories: false,
  dependencies: [support_dep, conformance_dep])

foreach suite : ['disagreements', 'fused', 'huge', 'moe', 'reference', 'results', 'rma']
  test('conformance-' + suite, test_conformance,
       args: ['--jobs=1', '--filter=@0@/*'.format(suite)], suite: 'conformance',
       is_parallel: suite != 'huge', timeout: 600)
endforeach
