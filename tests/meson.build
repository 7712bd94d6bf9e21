# The tests, found by their names. CONTRIBUTING.md lists the conventions.

is_windows = host_machine.system() == 'windows'
header_only_dep = declare_dependency(
  include_directories: '.',
  compile_args: is_windows ? ['-Wa,-mbig-obj'] : [],
  dependencies: missive_dep,
)
test_dep = [header_only_dep, missive_compiled_dep]

# Suite "unit": every doctest file, in one program.
# The library's templates cost more to compile than a file of tests does, so the folders that need
# the same templates are compiled as one file. Meson's own unity files would shift with each new
# test, and their absolute paths defeat ccache.
shared_chunks = {
  'promises_endpoints': 'threads',
  'promises_env': 'threads',
  'promises_files': 'threads',
  'system': 'threads',
  'unit_api': 'threads',
  'unit_transport': 'threads',
  'promises_load': 'peers',
  'promises_messaging': 'peers',
  'promises_network': 'peers',
  'promises_wire': 'peers',
  'unit_serializer': 'serializer',
}
unit_sources = []
includes_by_chunk = {}
foreach source : run_command(glob, '**/*_test.cpp', check: true).stdout().split()
  if openssl_dep.found() or not fs.name(source).contains('tls')
    unit_sources += source
    folder = fs.parent(source).underscorify()
    chunk = shared_chunks.get(folder, folder.startswith('unit_') ? 'classes' : folder)
    includes_by_chunk += {chunk: includes_by_chunk.get(chunk, []) + f'#include "@source@"'}
  endif
endforeach
chunks = []
foreach chunk, includes : includes_by_chunk
  chunks += configure_file(input: 'chunk.cpp.in', output: chunk + '-chunk.cpp',
    configuration: {'INCLUDES': '\n'.join(includes)})
endforeach

runner = static_library('runner', 'main.cpp', dependencies: header_only_dep)
# Apart from the chunks, so that no test sees the class version in it.
account = static_library('account', 'unit/serializer/account.cpp', dependencies: header_only_dep)
plugin = is_windows ? [] : shared_library('plugin', 'system/plugin.cpp',
  dependencies: header_only_dep, gnu_symbol_visibility: 'inlineshidden')

unit_tests = executable('missive-tests', chunks,
  dependencies: [test_dep, openssl_dep],
  cpp_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  link_whole: [runner, account],
  link_with: plugin,
  gnu_symbol_visibility: 'inlineshidden',
)

filters = {'cases in headers': '--source-file-exclude=*_test.cpp'}
foreach source : unit_sources
  filters += {source.replace('_test.cpp', ''): '--source-file=*/tests/' + source}
endforeach
foreach name, filter : filters
  test(name, unit_tests, args: filter, suite: 'unit', timeout: 900)
endforeach

# This one replaces operator new, which on Windows would not reach the standard library's DLL.
if not is_windows
  # The static runtime of Clang's ThreadSanitizer has an operator new that cannot be replaced.
  tsan_args = []
  tsan_folder = ''
  if cxx.get_id() == 'clang' and get_option('b_sanitize').contains('thread')
    tsan_args = '-shared-libsan'
    tsan_name = 'libclang_rt.tsan-@0@.so'.format(host_machine.cpu_family())
    tsan_file = run_command(cxx.cmd_array(), '-print-file-name=' + tsan_name, check: true)
    tsan_folder = fs.parent(tsan_file.stdout().strip())
  endif
  allocation_tests = executable('missive-allocation-tests',
    ['system/allocation/failures.cpp', 'system/allocation/failing_heap.cpp'],
    dependencies: [header_only_dep, openssl_dep], # it builds the engine without its pools
    cpp_args: openssl_dep.found() ? ['-DHAS_TLS'] : [],
    link_args: tsan_args,
    build_rpath: tsan_folder,
    link_whole: runner,
  )
  test('allocation', allocation_tests, suite: 'unit', timeout: 3600, priority: 1)
endif

# The scripts, by suite. Many run the compiler themselves, so they are long and start first.
script_env = {
  'MISSIVE_CXX': ' '.join(cxx.cmd_array() + get_option('cpp_args') + quicker_builds),
  'MISSIVE_CXX_ID': cxx.get_id() + '-' + cxx.version(),
  'MISSIVE_HAS_OPENSSL': openssl_dep.found().to_string(),
  'PYTHONPATH': meson.current_source_dir() / 'support',
  'PYTHONDONTWRITEBYTECODE': '1',
}
foreach script, suite : {
  'checks/compile_errors': 'compile_errors',
  'checks/docs': 'docs',
  'checks/headers': 'headers',
  'system/packaging/alone': 'packaging',
  'system/packaging/build_systems': 'packaging',
  'system/packaging/single_header': 'packaging',
}
  test(fs.name(script), python, args: files(script + '.py'), env: script_env,
    suite: suite, timeout: 1800, priority: 1,
    depends: runner) # for tests that depend on nothing, `meson test` builds everything
endforeach

# Suite "processes": several real ones at a time, all of one program.
if host_machine.system() == 'linux' and not meson.is_cross_build()
  node = executable('missive-node', 'system/node/node.cpp', dependencies: [test_dep, openssl_dep],
    cpp_args: openssl_dep.found() ? ['-DNODE_HAS_TLS'] : [])
  scripts = {
    'descriptors': [files('system/node/descriptors.py'), node],
    'releases': [files('system/node/releases.py'), node],
    'siege': [files('system/soak/siege.py'), node],
    'soak': [files('system/soak/soak.py'), node, '0'],
    'versions': [files('system/node/versions.py'), node],
  }
  if openssl_dep.found()
    scripts += {'hosts': [files('system/node/hosts.py'), node]}
    test('tls_at_exit', executable('tls_at_exit', 'system/node/tls_at_exit.cpp',
      dependencies: [test_dep, openssl_dep]), suite: 'processes', timeout: 120)
  endif
  foreach name, arguments : scripts
    test(name, python, args: arguments, env: script_env, suite: 'processes', timeout: 1800,
      priority: 1)
  endforeach
endif

# For `./dev portability` and `./dev fuzz`.
executable('calculator', 'system/packaging/calculator.cpp', dependencies: header_only_dep,
  build_by_default: false)
if cxx.get_id() == 'clang'
  foreach source : run_command(glob, 'fuzz/*_fuzz.cpp', check: true).stdout().split()
    executable(fs.stem(source), source, dependencies: header_only_dep,
      cpp_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer', build_by_default: false)
  endforeach
endif
