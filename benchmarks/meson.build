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

# Each is a list of sources and a list of what must be found for them to build.
contenders = {
  'cache-line': [['harness/cache_line.cpp'], []],
  'raw': [['peers/raw.cpp'], []],
  'caf': [['peers/caf.cpp'], [cxx.find_library('caf_core', required: false)]],
  'zeromq': [
    ['peers/zeromq.cpp'],
    [dependency('cppzmq', required: false), dependency('libzmq', required: false)],
  ],
}
subdir('peers')

ours = ['local', 'tcp', 'files', 'asio', 'unix', 'json', 'shapes', 'parallel']
ours += openssl_dep.found() ? ['tls'] : []
programs = {}
if get_option('optimization') == '0'
  # Such a build only checks that they run, so they are one program, with the compiled engine.
  sources = ['harness/choose_program.cpp']
  foreach name : ours
    sources += 'missive' / name + '.cpp'
  endforeach
  joined = executable(
    'joined',
    custom_target(
      input: sources,
      output: 'benchmarks-joined.cpp',
      command: [find_program('python3'), join_programs, '@OUTPUT@', 'bench::workloads', '@INPUT@'],
    ),
    include_directories: 'missive',
    dependencies: [harness, missive_compiled_dep, openssl_dep],
    build_by_default: false,
  )
  foreach name : ours
    programs += {
      'missive-' + name: custom_target(
        'bench-missive-' + name,
        input: joined,
        output: 'bench-missive-' + name,
        command: ['ln', '-sf', '@PLAINNAME@', '@OUTPUT@'],
      ),
    }
  endforeach
else
  # What is timed is header-only, as by default.
  foreach name : ours
    needs = name == 'tls' ? [missive_dep, openssl_dep] : [missive_dep]
    contenders += {'missive-' + name: [['missive' / name + '.cpp'], needs]}
  endforeach
endif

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
smoked_names = []
foreach name, program : programs
  if name == 'raw' or name.startswith('missive')
    smoked += program
    smoked_names += name
  endif
endforeach
test(
  'every benchmark runs and gets its checksum right',
  find_program(runner),
  args: ['--smoke', '--no-build', '--only', ','.join(smoked_names)],
  depends: smoked,
  suite: 'benchmarks',
  timeout: 300,
)
test(
  'every program whose compilation is timed compiles',
  find_program(runner),
  args: ['--smoke', '--no-build', '--only', 'missive-compile'],
  depends: smoked, # for tests that depend on nothing, `meson test` builds everything
  suite: 'packaging',
  timeout: 300,
)
