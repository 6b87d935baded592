lengthwise_library(lengthwise_rows
  SOURCES item.cc reply.cc request.cc sent.cc values.cc view.cc
  LINKS lengthwise_annotation absl::function_ref absl::memory)
