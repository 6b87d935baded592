# What only the tarball and the images hold. A plain build makes none of it.

# A shared library for outside projects: all of each target in WHOLE, and what those need.
function(lengthwise_shared_library name)
  cmake_parse_arguments(ARG "" "" "WHOLE" ${ARGN})
  add_library(${name}_shared SHARED EXCLUDE_FROM_ALL)
  set_target_properties(${name}_shared PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE CXX)
  foreach(part IN LISTS ARG_WHOLE)
    target_sources(${name}_shared PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_link_libraries(${name}_shared PRIVATE ${ARG_WHOLE})
  target_link_options(${name}_shared PRIVATE
    LINKER:--no-undefined LINKER:--as-needed LINKER:--exclude-libs,ALL)
endfunction()

lengthwise_shared_library(lengthwise
  WHOLE lengthwise_annotation lengthwise_collection lengthwise_grouping lengthwise_padding
        lengthwise_runtime)
lengthwise_shared_library(lengthwise_client WHOLE lengthwise_annotation lengthwise_client)

include(CMakePackageConfigHelpers)
# A program written against one release keeps working with every later one.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/lengthwise-config-version.cmake
  COMPATIBILITY AnyNewerVersion)

lengthwise_program(lengthwise-health SOURCES tools/image/health.cc LINKS gRPC::grpc++)
set_target_properties(lengthwise-health PROPERTIES EXCLUDE_FROM_ALL ON)
