# Generated code is included as "proto/inference.pb.h" and "proto/inference.grpc.pb.h".
set(generated_root ${PROJECT_BINARY_DIR}/generated)
set(protos ${CMAKE_CURRENT_SOURCE_DIR}/inference.proto
           ${CMAKE_CURRENT_SOURCE_DIR}/model_config.proto)
set(generated inference.grpc.pb.cc inference.grpc.pb.h inference.pb.cc inference.pb.h
              model_config.pb.cc model_config.pb.h)
list(TRANSFORM generated PREPEND ${generated_root}/proto/)

file(MAKE_DIRECTORY ${generated_root})
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated_root}
          --grpc_out=${generated_root} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ${protos}
  DEPENDS ${protos} protobuf::protoc gRPC::grpc_cpp_plugin
  COMMENT "Generating the protocol's C++ code"
  VERBATIM)

# Not a lengthwise_library: our warnings are for our own code.
add_library(lengthwise_proto STATIC ${generated})
target_include_directories(lengthwise_proto SYSTEM PUBLIC ${generated_root})
target_link_libraries(lengthwise_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)

# Objects rather than an archive, since nothing refers to them. They stay out of the client, whose
# users may link their own copy.
set(health ${generated_root}/proto/health.pb.cc)
add_custom_command(
  OUTPUT ${health} ${generated_root}/proto/health.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated_root}
          ${CMAKE_CURRENT_SOURCE_DIR}/health.proto
  DEPENDS health.proto protobuf::protoc
  VERBATIM)
add_library(lengthwise_health_descriptor OBJECT ${health})
target_link_libraries(lengthwise_health_descriptor PRIVATE lengthwise_proto)
