cmake_minimum_required(VERSION 3.25)
project(lengthwise VERSION 0.1.0 LANGUAGES CXX)

option(LENGTHWISE_BUILD_TESTS "Build the tests, examples and benchmarks" ON)
option(LENGTHWISE_BUILD_PYTHON "Build the Python binding, which needs nanobind" OFF)
option(LENGTHWISE_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(client)
add_subdirectory(config)
add_subdirectory(local)
add_subdirectory(server)
if(LENGTHWISE_BUILD_PYTHON)
  add_subdirectory(python/native)
endif()

include(cmake/package.cmake)

if(LENGTHWISE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
