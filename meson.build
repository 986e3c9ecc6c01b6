project('gyre', 'c',
        version: '0.1.0',
        license: 'Apache-2.0',
        meson_version: '>= 0.61',
        default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', language: 'c')
add_project_arguments(
  cc.get_supported_arguments('-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
                             '-ffp-contract=off',
                             '-mstringop-strategy=libcall'), # rep stos is slow to start
  language: 'c')

threads = dependency('threads')
liburing = dependency('liburing', version: '>= 2.1', required: false)
libsodium = dependency('libsodium', required: false)
if not liburing.found() or not libsodium.found()
  error('Gyre needs pkg-config, and the development files of liburing (2.1 or later) and ' +
        'libsodium. On Debian or Ubuntu: apt-get install pkg-config liburing-dev libsodium-dev. ' +
        'On Fedora: dnf install pkgconf liburing-devel libsodium-devel.')
endif
# The C library's own parts stay shared, even in a wheel.
libdl = cc.find_library('dl', required: false, static: false)
librt = cc.find_library('rt', required: false, static: false) # aio_write, before glibc 2.34
libm = cc.find_library('m', required: false, static: false)
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
# Only their headers: the libraries are loaded at run time.
have_rdma = (cc.has_header_symbol('infiniband/verbs.h', 'ibv_query_gid_table',
                                  required: get_option('rdma')) and
             cc.has_header('rdma/rdma_cma.h', required: get_option('rdma')))

# A wheel has the libraries and the command inside the package.
for_wheel = get_option('python') == 'wheel'
install_libdir = get_option('libdir')
install_bindir = get_option('bindir')
if get_option('python') != 'none'
  python = import('python').find_installation()
endif
if for_wheel
  site_packages = python.get_install_dir(pure: false)
  install_libdir = site_packages / 'gyre' / 'lib'
  install_bindir = site_packages / 'gyre' / 'bin'
endif

public_include = include_directories('include')
private_include = include_directories('include', 'src')

summary({'GPU collectives': nvcc.found(), 'RDMA': have_rdma}, bool_yn: true)

subdir('src')
# A parent project gets the library and nothing else.
if meson.is_subproject()
  subdir_done()
endif

subdir('src/nccl')
subdir('src/cli/common')
subdir('bench')
subdir('src/cli')
if get_option('python') != 'none'
  subdir('python')
endif
if for_wheel
  subdir_done()
endif
subdir('examples')

criterion = dependency('criterion', required: get_option('tests'))
if criterion.found()
  subdir('tests')
endif
summary({'Tests': criterion.found()}, bool_yn: true)
