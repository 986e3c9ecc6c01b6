# The extension and the package. pip builds them with -Dpython=wheel.

stub_header = custom_target('stub-header', input: ['ext/read_stub.py', 'gyre/_core.pyi'],
                            output: 'stub.h', command: [python, '@INPUT@', '@OUTPUT@'])

python_dep = python.dependency(required: false)
if not python_dep.found()
  error('The headers of Python @0@ are missing. On Debian or Ubuntu: apt-get install python@0@-dev'
        .format(python.language_version()))
endif

# Not extension_module, which knows the limited API only from meson 1.3.
python_extension = shared_module(
  '_core',
  'ext/arguments.c', 'ext/buffer.c', 'ext/call.c', 'ext/collectives.c', 'ext/communicator.c',
  'ext/device.c', 'ext/dtype.c', 'ext/errors.c', 'ext/group.c', 'ext/library.c', 'ext/lifecycle.c',
  'ext/memory.c', 'ext/messages.c', 'ext/methods.c', 'ext/module.c', 'ext/moe.c',
  'ext/operands.c',
  'ext/operation.c', 'ext/queue.c', 'ext/region.c', 'ext/request.c', 'ext/transfers.c',
  'ext/waiting.c', stub_header,
  name_prefix: '',
  name_suffix: 'abi3.so',
  c_args: ['-DPy_LIMITED_API=0x030A0000', '-DHAVE_KERNELS=@0@'.format(nvcc.found().to_int())],
  dependencies: [gyre_dep, python_dep.as_system(), threads, libdl, libm],
  gnu_symbol_visibility: 'hidden',
  build_rpath: for_wheel ? '' : '$ORIGIN/../../src/libgyre', # from where link-package puts it
  install: for_wheel,
  install_dir: python.get_install_dir(pure: false) / 'gyre',
  install_rpath: '$ORIGIN/lib')

if for_wheel
  install_subdir('gyre', install_dir: python.get_install_dir(pure: false), install_tag: 'python-runtime')
  python.install_sources('_gyre_vllm.py', pure: false)

  # The notices of the libraries that are linked in, from the Debian packages that provide them.
  packages = {'liburing': 'liburing-dev', 'libsodium': 'libsodium-dev'}
  if have_chakra
    packages += {'protobuf-c': 'libprotobuf-c-dev', 'zlib': 'zlib1g-dev', 'jansson': 'libjansson-dev'}
  endif
  foreach name, package : packages
    notice = '/usr/share/doc' / package / 'copyright'
    if import('fs').is_file(notice)
      install_data(notice, rename: name + '.txt', install_tag: 'python-runtime',
                   install_dir: python.get_install_dir(pure: false) / 'gyre' / 'licenses')
    else
      warning('There is no @0@. Add the licence of @1@ to a wheel that you hand on.'.format(notice, name))
    endif
  endforeach
else
  # For PYTHONPATH=build/python. Its files are links, so an edit needs no build.
  custom_target('python-package',
                input: [python_extension, gyre_exe],
                output: 'python-package',
                command: [files('link-package'), '@OUTDIR@', '@INPUT@'],
                depends: nccl_lib,
                build_always_stale: true,
                build_by_default: true)
endif
