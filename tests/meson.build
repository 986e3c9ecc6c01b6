foreach part : ['reference', 'support', 'base', 'reduce', 'core', 'conformance', 'host', 'messages',
                'recovery', 'record',
                'emulator', 'gpu', 'nccl', 'faults', 'fuzz', 'cli', 'trace', 'cluster', 'rdma', 'package', 'server',
                'scripts', 'python']
  subdir(part)
endforeach
