foreach name : get_option('b_sanitize') != 'none' ? [] : [
  'a_skip_passes_only_for_what_the_machine_lacks',
  'a_program_that_lacks_a_package_fails_the_check',
  'a_case_that_every_filter_leaves_out_fails_the_check',
  'an_include_that_points_up_or_across_fails_the_check',
  'a_cycle_of_four_modules_fails_the_check',
  'bench_tells_a_missing_gpu_from_a_missing_nvcc']
  test(name, find_program('./check'), args: name, suite: 'scripts')
endforeach
