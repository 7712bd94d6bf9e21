# Each NAME.cpp here is a program and a test: it must succeed, and print NAME.out if there is one.

run_example = files('../../tests/checks/example.py')

sources = []
foreach source : run_command(glob, '*.cpp', check: true).stdout().split()
  sources += openssl_dep.found() or not source.contains('tls') ? [source] : []
endforeach

# They are built as one program: `examples NAME` runs NAME.cpp.
joined = custom_target(output: 'examples-joined.cpp',
  input: [files('../../tests/checks/choose_example.cpp'), sources],
  command: [python, join_programs, '@OUTPUT@', 'main', '@INPUT@'])
examples = executable('examples', joined, dependencies: [missive_compiled_dep, openssl_dep])
foreach source : sources
  test('examples/' + fs.stem(source), python,
    args: [run_example, files(source), examples, fs.stem(source)], suite: 'examples', timeout: 120)
endforeach

foreach folder : ['cluster', 'protobuf']
  if fs.exists(folder / 'meson.build')
    subdir(folder)
  endif
endforeach
