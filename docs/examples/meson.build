# Each NAME.cpp here is a program and a test: it must succeed, and print NAME.out if there is one.

run_example = files('../../tests/checks/example.py')

foreach source : run_command(glob, '*.cpp', check: true).stdout().split()
  needs = source.contains('tls') ? [openssl_dep] : []
  if not source.contains('tls') or openssl_dep.found()
    program = executable(fs.stem(source), source,
      dependencies: [missive_compiled_dep] + needs)
    test('examples/' + fs.stem(source), python, args: [run_example, program, files(source)],
      suite: 'examples', timeout: 120)
  endif
endforeach

foreach folder : ['cluster', 'protobuf']
  if fs.exists(folder / 'meson.build')
    subdir(folder)
  endif
endforeach
