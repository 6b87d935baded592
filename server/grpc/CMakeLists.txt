# Apart from the rest, so that little has to be built to fuzz it.
lengthwise_library(lengthwise_wire
  SOURCES wire.cc
  LINKS lengthwise_grouping lengthwise_proto lengthwise_rows)

lengthwise_library(lengthwise_grpc
  SOURCES calls.cc describe.cc inference.cc security.cc service.cc
  LINKS lengthwise_serving lengthwise_wire)
set_source_files_properties(describe.cc PROPERTIES COMPILE_OPTIONS -O0)
