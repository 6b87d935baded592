lengthwise_library(lengthwise_json
  SOURCES document.cc item_json.cc json.cc json_writer.cc members.cc tensor_json.cc
  LINKS lengthwise_rows nlohmann_json::nlohmann_json simdjson::simdjson)
set_source_files_properties(members.cc PROPERTIES
  COMPILE_DEFINITIONS JSON_DIAGNOSTIC_POSITIONS=1 SKIP_PRECOMPILE_HEADERS ON)
