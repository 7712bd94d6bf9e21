# The peers whose messages come from a schema. Generated code is not held to our warnings.
schemas = {} # each: the generated files, the header to include, the libraries

capnp = find_program('capnp', required: false)
capnp_rpc = dependency('capnp-rpc', required: false, include_type: 'system')
if capnp.found() and capnp_rpc.found()
  generated = custom_target(
    input: 'adder.capnp',
    output: ['adder.capnp.c++', 'adder.capnp.h'],
    command: [capnp, 'compile', '--src-prefix=@CURRENT_SOURCE_DIR@', '-oc++:@OUTDIR@', '@INPUT@'],
  )
  mended = declare_dependency(
    compile_args: ['-include', meson.current_source_dir() / 'kj_equality.hpp'],
  )
  schemas += {'capnproto': [generated, generated[1], [capnp_rpc, mended]]}
endif

protoc = find_program('protoc', required: false)
grpc_plugin = find_program('grpc_cpp_plugin', required: false)
grpc = dependency('grpc++', required: false, include_type: 'system')
protobuf = dependency('protobuf', required: false, include_type: 'system')
if protoc.found() and grpc_plugin.found() and grpc.found() and protobuf.found()
  generated = custom_target(
    input: 'adder.proto',
    output: ['adder.pb.cc', 'adder.grpc.pb.cc', 'adder.pb.h', 'adder.grpc.pb.h'],
    command: [
      protoc,
      '--proto_path=@CURRENT_SOURCE_DIR@',
      '--plugin=protoc-gen-grpc=' + grpc_plugin.full_path(),
      '--cpp_out=@OUTDIR@',
      '--grpc_out=@OUTDIR@',
      '@INPUT@',
    ],
  )
  schemas += {'grpc': [generated, generated[3], [grpc, protobuf]]}
endif

foreach name, schema : schemas
  stubs = declare_dependency(
    sources: schema[1],
    include_directories: include_directories('.', is_system: true),
    dependencies: schema[2],
    link_with: static_library(
      name + '-stubs',
      schema[0],
      dependencies: schema[2],
      cpp_args: '-w',
      build_by_default: false,
    ),
  )
  contenders += {name: [files(name + '.cpp'), [stubs]]}
endforeach
