include(${PROJECT_SOURCE_DIR}/core/annotation/json_tensor.cmake)
