lengthwise_library(lengthwise_base
  SOURCES catching.cc checksum.cc limits.cc line_reader.cc parse.cc resources.cc scratch_folder.cc secrets.cc
          status.cc
  LINKS absl::check absl::cord absl::crc32c absl::status absl::status_macros absl::statusor
        absl::str_format absl::strings absl::time)
