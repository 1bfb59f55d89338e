version: v2
clean: true
inputs:
  - directory: ../../proto
# The protos name no Go package, so that each user can put them in their own module.
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/stator-examples/gen
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
