# missive-compiled: the engine as a static library, which is built only if something links with it.

separately = '-DMISSIVE_SEPARATE_COMPILATION'
engine = static_library('missive-compiled',
  ['engine.cpp'] + (openssl_dep.found() ? ['tls.cpp'] : []),
  cpp_args: [separately] + (host_machine.system() == 'windows' ? ['-Wa,-mbig-obj'] : []),
  dependencies: [missive_dep, openssl_dep.partial_dependency(compile_args: true, includes: true)],
  build_by_default: false,
)

missive_compiled_dep = declare_dependency(compile_args: separately, link_with: engine,
  dependencies: missive_dep)
meson.override_dependency('missive-compiled', missive_compiled_dep)
