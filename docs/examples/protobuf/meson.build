protoc = find_program('protoc', required: false)
protobuf_dep = dependency('protobuf-lite', method: 'pkg-config', required: false,
  include_type: 'system')
if not (protoc.found() and protobuf_dep.found())
  subdir_done()
endif

generated = custom_target(input: 'shop.proto', output: ['shop.pb.cc', 'shop.pb.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', '@INPUT@'])
# Generated code is not held to our warnings.
messages = static_library('shop', generated, dependencies: protobuf_dep,
  override_options: ['warning_level=0', 'werror=false'])

program = executable('protobuf', 'protobuf.cpp', generated[1], link_with: messages,
  dependencies: [missive_compiled_dep, protobuf_dep])
test('examples/protobuf', python, args: [run_example, files('protobuf.cpp'), program],
  suite: 'examples', timeout: 120)
