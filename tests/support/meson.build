support_include = [private_include, include_directories('..')]

# With these, a test program starts quickly, and under ThreadSanitizer too.
libgit2 = dependency('libgit2', required: false)
git_version = (libgit2.found() ? libgit2.version() : '0.0').split('.')
criterion = declare_dependency(
  dependencies: criterion,
  link_with: shared_library('git2', 'git_stand_in.c',
                            soversion: git_version[0] + '.' + git_version[1]),
  link_whole: static_library('criterion-start', 'criterion_git.c', 'criterion_tsan.c',
                             include_directories: support_include,
                             implicit_include_directories: false))

# For tests that spend their time in the library: optimising them takes longer than it saves.
unoptimized = declare_dependency(compile_args: '-O0')

# Jobs of real processes: see job.h. It brings the program's main().
support_dep = declare_dependency(
  link_whole: static_library(
    'support', 'job_memory.c', 'check.c', 'job.c', 'main.c', 'port.c', 'process.c', 'rank.c', 'spawn.c',
    include_directories: support_include,
    implicit_include_directories: false,
    dependencies: criterion.partial_dependency(compile_args: true, includes: true)),
  include_directories: support_include,
  dependencies: [criterion, threads, gyre_dep, unoptimized])

getenv_spy_dep = declare_dependency(sources: files('getenv_spy.c'),
                                    dependencies: [support_dep, libdl])
