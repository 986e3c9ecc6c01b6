# These test launchers and networks, to which a sanitizer adds only time.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

cluster_member = executable('member', 'member.c', '../support/check.c',
                            include_directories: support_include, dependencies: gyre_dep)
cluster_check = find_program('./check')
foreach name : ['namespaces_meet_by_address',
                'namespaces_meet_by_id',
                'namespaces_meet_on_a_trusted_network',
                'namespaces_without_a_key_fail_at_once',
                'mpirun_gives_rank_size_and_address',
                'every_operation_is_compared_with_mpi',
                'a_driver_builds_for_another_mpi',
                'sixty_four_processes_add_up']
  test(name, cluster_check, args: [name, cluster_member, gyre_exe], suite: 'cluster',
       depends: bench_mpi, timeout: 150)
endforeach

cluster_cases = {
  'containers': ['containers_with_a_shm_each_use_the_network',
                 'containers_with_one_shm_share_memory',
                 'equal_hostnames_mean_nothing',
                 'hostid_parts_one_kernel',
                 'hostid_joins_two_kernels',
                 'a_false_same_host_is_caught',
                 'a_small_or_full_shm_serves',
                 'an_unusable_shm_falls_back',
                 'the_sockets_of_killed_ranks_are_swept',
                 'another_users_socket_is_left_alone',
                 'a_formed_job_leaves_nothing_when_killed'],
  'networks': ['decoy_interfaces_need_no_setting',
               'silent_decoys_are_tried_side_by_side',
               'an_id_prefers_infiniband',
               'slurms_first_node_need_not_have_rank_0',
               'link_local_ipv4_serves_if_there_is_nothing_else',
               'a_hostname_that_maps_to_loopback_needs_no_setting',
               'ipv6_alone_needs_no_setting',
               'the_interface_setting_picks_the_link',
               'an_id_lists_only_the_chosen_interface',
               'spec_listen_wins_over_the_interface_setting',
               'interface_patterns_are_nccls',
               'an_interface_that_matches_nothing_is_an_error',
               'a_job_on_loopback_ignores_the_interface_setting']}
cluster_drivers = []
cluster_environment = {}
if is_variable('emulator_lib')
  cluster_cases += {'containers': cluster_cases['containers'] + 'gpus_of_containers_follow_the_shm'}
  cluster_drivers = emulator_lib
  cluster_environment = {'EMULATOR_FOLDER': emulator_dir, 'GLIBC_TUNABLES': emulator_tunables}
endif
foreach script, names : cluster_cases
  program = find_program('./' + script)
  foreach name : names
    test(name, program, args: [name, cluster_member, gyre_exe], suite: 'cluster',
         env: cluster_environment, depends: cluster_drivers, timeout: 150)
  endforeach
endforeach

test('survey', executable('test_survey', 'test_survey.c', dependencies: support_dep),
     args: '--jobs=1', suite: 'cluster', timeout: 300)

test('torchrun_runs_gyre_beside_gloo', find_program('./torchrun_job.py'), args: gyre_shared,
     suite: 'cluster', timeout: 300)
