if not (openssl_dep.found() and cxx.has_header('CLI/CLI.hpp'))
  message('The cluster example is left out: it needs OpenSSL and CLI11.')
  subdir_done()
endif

cluster = executable('cluster', 'main.cpp', dependencies: [missive_compiled_dep, openssl_dep])

if host_machine.system() != 'windows'
  test('examples/cluster', find_program('demo.sh'), args: meson.current_build_dir(),
    depends: cluster, suite: 'examples', timeout: 120)
endif
