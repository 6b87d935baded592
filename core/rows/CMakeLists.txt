lengthwise_library(lengthwise_rows
  SOURCES reply.cc request.cc sample.cc sent.cc values.cc view.cc
  LINKS lengthwise_annotation absl::function_ref absl::memory)
