# Language level, optimisation and where the results land.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Without the second, position-independent code inlines none of a file's own public functions.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -fno-semantic-interposition")

# The prebuilt gRPC and abseil lay out their classes for NDEBUG, so every build type needs it.
# Invariants use ABSL_CHECK, which stays on.
add_compile_definitions(NDEBUG)

# conda's compiler keeps its binutils off PATH, and a bare system has none of its own.
if(NOT CMAKE_AR)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=ar
    OUTPUT_VARIABLE CMAKE_AR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/sanitizers.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE)
  # With these settings one cache serves every checkout, precompiled header included.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE} base_dir=${PROJECT_SOURCE_DIR} compiler_check=content
      sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
endif()
