# Apart from the rest, so that little has to be built to fuzz them.
lengthwise_library(lengthwise_wire SOURCES wire.cc LINKS lengthwise_proto lengthwise_model)
lengthwise_library(lengthwise_describe
  SOURCES describe.cc json_queries.cc
  LINKS lengthwise_proto lengthwise_dispatch)

lengthwise_library(lengthwise_grpc
  SOURCES calls.cc credentials.cc listener.cc message_codec.cc open_streams.cc parsing.cc
          service.cc
  LINKS lengthwise_describe lengthwise_net lengthwise_wire gRPC::grpc++_reflection)
lengthwise_seldom_run(describe.cc json_queries.cc listener.cc service.cc)
