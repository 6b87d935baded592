lengthwise_library(lengthwise_annotation
  SOURCES bindings.cc dtype.cc formula.cc leaf_checks.cc length_checks.cc matching.cc shape.cc
          signature.cc text.cc windows.cc
  LINKS absl::check absl::cord absl::inlined_vector absl::status absl::status_macros absl::statusor
        absl::str_format absl::strings)

lengthwise_library(lengthwise_json_tensor
  SOURCES json_tensor.cc line_reader.cc
  LINKS lengthwise_annotation nlohmann_json::nlohmann_json)
