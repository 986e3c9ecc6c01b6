# The wheel is a build of its own, which takes this one's kernels.
if get_option('python') != 'build' or get_option('b_sanitize') != 'none'
  subdir_done()
endif

python_variables = {}
python_needs = []
if nvcc.found()
  given = get_option('kernel_image')
  python_variables += {'TEST_KERNEL_IMAGE': given != '' ? given : kernel_image.full_path()}
endif
if is_variable('emulator_lib')
  python_variables += {'TEST_EMULATOR': emulator_dir, 'TEST_EMULATOR_TUNABLES': emulator_tunables}
  python_needs += emulator_lib
endif
# It is the longest, so it starts first.
test('python', find_program('./check'), env: python_variables, depends: [gyre_shared, python_needs],
     suite: 'python', priority: 100, timeout: 1200)
