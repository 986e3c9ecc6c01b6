# What gets installed: the shared and the static library, the header, and the files by
# which pkg-config and CMake find them.

major = meson.project_version().split('.')[0]
system_deps = [liburing, libsodium, threads, libdl, librt, libm]

version_script = files('gyre.map')
gyre_shared = shared_library(
  'gyre',
  link_whole: core_lib,
  dependencies: [core_deps, libm],
  # dlclose must not unmap code that the progress thread or a fork handler will still run.
  # Meson itself refuses undefined symbols (b_lundef), unless a sanitizer build turns that off.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'gyre.map',
              '-Wl,-z,nodelete'],
  link_depends: version_script,
  # A wheel can hold no symbolic link, so there the file is named as its soname.
  kwargs: for_wheel ? {'name_suffix': 'so.' + major}
                    : {'version': meson.project_version(), 'soversion': major},
  install: true,
  install_dir: install_libdir)
gyre_dep = declare_dependency(link_with: gyre_shared, include_directories: public_include)
if for_wheel
  subdir_done()
endif

# Internal names have no prefix, and in an ordinary archive would collide with the application's.
# So everything is linked into one object, in which all names but the API's are then made local.
# objcopy cannot do that to the intermediate code of link-time optimisation, so ask for real code.
real_code = cc.get_id() == 'gcc' ? ['-flinker-output=nolto-rel'] : []
if get_option('b_lto')
  real_code += '-flto'
endif
linked_object = custom_target(
  'gyre-linked',
  input: [core_lib, reduce_lib, base_lib],
  output: 'gyre-linked.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', real_code, '-o', '@OUTPUT@',
            '-Wl,--whole-archive', '@INPUT0@', '-Wl,--no-whole-archive', '@INPUT@'])
sealed_object = custom_target(
  'gyre-sealed',
  input: linked_object,
  output: 'gyre.o',
  command: [find_program('objcopy'), '--localize-hidden',
            '--wildcard', '--keep-global-symbol=gyre_*', '@INPUT@', '@OUTPUT@'])
gyre_static = static_library('gyre', sealed_object, link_language: 'c', install: true)

install_headers('../../include/gyre.h')
import('pkgconfig').generate(
  name: 'Gyre',
  filebase: 'gyre',
  description: 'Collective communication for inference servers',
  libraries: ['-L${libdir}', '-lgyre'],
  libraries_private: system_deps)

# Meson's cmake module would make CMake a requirement of the build.
foreach name : ['gyre-config.cmake', 'gyre-config-version.cmake']
  configure_file(input: name + '.in',
                 output: name,
                 configuration: {'version': meson.project_version(),
                                 'major': major,
                                 'pointer_bytes': cc.sizeof('void *'),
                                 'libdir': get_option('prefix') / get_option('libdir'),
                                 'includedir': get_option('prefix') / get_option('includedir')},
                 install_dir: get_option('libdir') / 'cmake' / 'gyre')
endforeach

# For a parent project. The first override also answers a dependency() that names no kind.
gyre_static_dep = declare_dependency(link_with: gyre_static, include_directories: public_include,
                                     dependencies: system_deps)
foreach static : get_option('default_library') == 'static' ? [true, false] : [false, true]
  meson.override_dependency('gyre', static ? gyre_static_dep : gyre_dep, static: static)
endforeach
