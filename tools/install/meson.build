# What `meson install` writes: the headers, and how pkg-config and CMake find them.
# Both descriptions locate the headers from their own place, so an installation can be moved.

datadir = get_option('datadir')
install_subdir('../../include/missive', install_dir: get_option('includedir'))
install_data('../compiled/engine.cpp', '../compiled/tls.cpp',
  install_dir: datadir / 'cmake/missive')

import('pkgconfig').generate(
  name: 'missive',
  description: 'Typed actor messaging for C++20, within a process and between machines',
  libraries: required,
  install_dir: datadir / 'pkgconfig',
)

cmake_values = {
  'VERSION': meson.project_version(),
  'DATADIR': get_option('prefix') / datadir,
  'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
}
foreach name : ['missiveConfig.cmake', 'missiveConfigVersion.cmake']
  configure_file(input: name + '.in', output: name, configuration: cmake_values,
    format: 'cmake@', install_dir: datadir / 'cmake/missive')
endforeach
