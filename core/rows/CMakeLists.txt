lengthwise_library(lengthwise_rows
  SOURCES item.cc item_json.cc reply.cc request.cc sent.cc values.cc view.cc
  LINKS lengthwise_annotation lengthwise_json_tensor absl::function_ref absl::memory)
