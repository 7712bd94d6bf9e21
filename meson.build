project('missive', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'warning_level=3', 'pkgconfig.relocatable=true'],
)

cxx = meson.get_compiler('cpp')
fs = import('fs')

# g++ spends a tenth of its time on the larger test files collecting its garbage.
quicker_builds = []
if cxx.get_id() == 'gcc' and get_option('tests').enabled() and not meson.is_subproject()
  quicker_builds = ['--param=ggc-min-heapsize=1048576']
endif
add_project_arguments(quicker_builds, language: 'cpp')

required = [dependency('threads')]
# Many systems ship these two as bare headers, with nothing for dependency() to find.
foreach name, header : {'asio': 'asio/version.hpp', 'cereal': 'cereal/version.hpp'}
  if not cxx.has_header(header)
    required += dependency(name, include_type: 'system')
  endif
endforeach
if host_machine.system() == 'windows'
  required += [cxx.find_library('ws2_32'), cxx.find_library('mswsock')]
endif

missive_dep = declare_dependency(include_directories: 'include', dependencies: required)
meson.override_dependency('missive', missive_dep)

openssl_dep = dependency('openssl', method: 'pkg-config', required: false, include_type: 'system')
subdir('tools/compiled')

if meson.is_subproject()
  subdir_done()
endif

subdir('tools/install')

join_programs = files('tools/join_programs.py')
if not get_option('tests').disabled()
  python = find_program('python3')
  # glob + [PATTERN] lists files below the current folder, so that nobody keeps a list of them.
  glob = [python, files('tools/glob_files.py')]
  subdir('docs/examples')
  if cxx.has_header('doctest/doctest.h', required: get_option('tests'))
    subdir('tests')
  endif
endif
if get_option('benchmarks')
  subdir('benchmarks')
endif
