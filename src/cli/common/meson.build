# What the command's parts and the benchmarks share. Those that need a file compile it.
common_array = files('array.c')
common_cuda = files('cuda.c')
common_device = files('device.c')
common_device_none = files('device_none.c')
common_escape = files('escape.c')
common_flag = files('flag.c')
common_say = files('say.c')
