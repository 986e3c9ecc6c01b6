foreach part : ['reference', 'support', 'base', 'reduce', 'core', 'conformance', 'host', 'messages',
                'recovery', 'recorder',
                'emulator', 'gpu', 'nccl', 'faults', 'fuzz', 'cli', 'trace', 'cluster', 'rdma', 'package', 'server',
                'scripts', 'python']
  subdir(part)
endforeach
