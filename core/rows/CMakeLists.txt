lengthwise_library(lengthwise_rows
  SOURCES distinct.cc items.cc mosaic.cc owned_item.cc sent.cc stack.cc values.cc view.cc
  LINKS lengthwise_annotation absl::flat_hash_map absl::function_ref)
