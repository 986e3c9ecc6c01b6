base_lib = static_library('gyre-base',
                          files('config.c', 'launcher.c', 'log.c', 'nccl_variables.c', 'pairs.c', 'parse.c', 'setting.c', 'span.c'),
                          files('bytes.c', 'descriptor.c', 'dtype.c', 'error.c', 'frame.c', 'handle.c', 'record.c'),
                          files('lifeline.c', 'region.c', 'status_format.c', 'trace_format.c', 'tree.c', 'utf8.c', 'wait.c'),
                          include_directories: private_include,
                          dependencies: threads,
                          gnu_symbol_visibility: 'hidden')
base_dep = declare_dependency(link_with: base_lib, include_directories: private_include,
                              dependencies: threads)
