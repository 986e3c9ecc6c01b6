settings_page = meson.project_source_root() / 'docs' / 'settings.md'

test('base',
     executable('test_base',
                files('capture.c', 'load.c', 'test_autotune.c', 'test_config.c', 'test_copy.c',
                      'test_launcher.c', 'test_log.c', 'test_nccl_files.c', 'test_parse.c',
                      'test_settings_page.c', 'test_tree.c', 'test_wait.c', 'test_wait_history.c'),
                c_args: '-DSETTINGS_PAGE="@0@"'.format(settings_page),
                dependencies: [criterion, base_dep, unoptimized]),
     suite: 'base',
     timeout: 120)
