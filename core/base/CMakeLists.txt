lengthwise_library(lengthwise_base
  SOURCES catching.cc cpu_quota.cc line_reader.cc parse.cc status.cc
  LINKS absl::check absl::cord absl::status absl::status_macros absl::statusor absl::str_format
        absl::strings)
