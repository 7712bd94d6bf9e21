# A program for each contender, and missive-bench, which builds and runs those that it needs.
if host_machine.system() != 'linux'
  warning('The benchmarks need Linux, and are left out.')
  subdir_done()
endif

harness = declare_dependency(
  include_directories: '.',
  dependencies: dependency('threads'),
  link_with: static_library(
    'harness',
    'harness/batch.cpp',
    'harness/main.cpp',
    'harness/measure.cpp',
    'harness/process.cpp',
    'harness/scenarios.cpp',
    dependencies: dependency('CLI11', include_type: 'system'),
    build_by_default: false,
  ),
)

# What is timed is header-only, as by default. An unoptimised build only checks that they run.
library_dep = get_option('optimization') == '0' ? missive_compiled_dep : missive_dep

# Each is a list of sources and a list of what must be found for them to build.
contenders = {
  'cache-line': [['harness/cache_line.cpp'], []],
  'raw': [['peers/raw.cpp'], []],
  'caf': [['peers/caf.cpp'], [cxx.find_library('caf_core', required: false)]],
  'zeromq': [
    ['peers/zeromq.cpp'],
    [dependency('cppzmq', required: false), dependency('libzmq', required: false)],
  ],
  'missive-tls': [['missive/tls.cpp'], [library_dep, openssl_dep]],
}
foreach name : ['local', 'tcp', 'files', 'asio', 'unix', 'json', 'shapes']
  contenders += {'missive-' + name: [['missive' / name + '.cpp'], [library_dep]]}
endforeach
subdir('peers')

programs = {}
foreach name, contender : contenders
  is_found = true
  foreach needed : contender[1]
    is_found = is_found and needed.found()
  endforeach
  if is_found
    programs += {
      name: executable(
        'bench-' + name,
        contender[0],
        dependencies: [harness, contender[1]],
        build_by_default: false,
      ),
    }
  endif
endforeach

# The runner compiles these itself. As a target they are seen by clang-tidy and editors.
static_library(
  'compile-rows',
  'compile/client_server.cpp',
  'compile/endpoint.cpp',
  'compile/nothing.cpp',
  'compile/simulation.cpp',
  openssl_dep.found() ? 'compile/tls.cpp' : [],
  dependencies: [missive_compiled_dep, openssl_dep],
  build_by_default: false,
)

runner = configure_file(
  input: 'missive-bench.in',
  output: 'missive-bench',
  configuration: {
    'SOURCE': meson.current_source_dir(),
    'BUILD': meson.current_build_dir(),
    'COMPILER': cxx.cmd_array()[-1], # without a cache in front of it
    'PROGRAMS': ' '.join(programs.keys()),
  },
)

smoked = []
foreach name, program : programs
  if name == 'raw' or name.startswith('missive')
    smoked += program
  endif
endforeach
test(
  'every benchmark runs and gets its checksum right',
  find_program(runner),
  args: ['--smoke', '--no-build', '--only', 'missive,raw'],
  depends: smoked,
  suite: 'benchmarks',
  timeout: 300,
)
