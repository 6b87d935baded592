lengthwise_library(lengthwise_json
  SOURCES item_json.cc tensor_json.cc
  LINKS lengthwise_rows nlohmann_json::nlohmann_json)
