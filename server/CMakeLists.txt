add_subdirectory(grpc)

lengthwise_library(lengthwise_server
  SOURCES metrics_port.cc server.cc stop_signal.cc
  LINKS lengthwise_grpc gRPC::grpc++_reflection prometheus-cpp::pull)
# They run once, and optimising them takes longer than building the rest.
target_compile_options(lengthwise_server PRIVATE -O0)
