lengthwise_library(lengthwise_rows
  SOURCES items.cc mosaic.cc owned_item.cc sent.cc stack.cc values.cc view.cc
  LINKS lengthwise_annotation absl::function_ref)
