lengthwise_library(lengthwise_annotation
  SOURCES dtype.cc text.cc
  LINKS absl::check absl::inlined_vector absl::status absl::status_macros absl::statusor
        absl::str_format absl::strings)
