lengthwise_library(lengthwise_json_tensor
  SOURCES ${CMAKE_CURRENT_LIST_DIR}/json_tensor.cc ${CMAKE_CURRENT_LIST_DIR}/line_reader.cc
  LINKS lengthwise_annotation nlohmann_json::nlohmann_json)
