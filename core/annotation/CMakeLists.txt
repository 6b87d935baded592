lengthwise_library(lengthwise_annotation
  SOURCES bindings.cc bytes.cc dtype.cc formula.cc leaf_checks.cc length_checks.cc matching.cc shape.cc
          signature.cc windows.cc
  LINKS lengthwise_base absl::inlined_vector)
