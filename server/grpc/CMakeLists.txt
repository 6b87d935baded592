# Apart from the rest, so that little has to be built to fuzz it.
lengthwise_library(lengthwise_wire SOURCES wire.cc LINKS lengthwise_model lengthwise_proto)

lengthwise_library(lengthwise_grpc
  SOURCES calls.cc credentials.cc describe.cc listener.cc message_codec.cc properties.cc
          service.cc
  LINKS lengthwise_serving lengthwise_wire gRPC::grpc++_reflection)
lengthwise_seldom_run(describe.cc listener.cc properties.cc)
