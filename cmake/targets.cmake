# How the project declares its libraries, programs and tests.

# Flags and include roots that all of our own code shares.
add_library(lengthwise_options INTERFACE)
target_include_directories(lengthwise_options INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(lengthwise_options INTERFACE LENGTHWISE_VERSION="${PROJECT_VERSION}")
# GCC's warnings are false alarms: in abseil's status macros, in its InlinedVector, and in files that
# are compiled as one.
target_compile_options(lengthwise_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${LENGTHWISE_WERROR}>:-Werror>
  $<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-else -Wno-maybe-uninitialized -Wno-subobject-linkage>)

# The narrow ATen headers take most of a file's compile time, so they are compiled once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
add_library(lengthwise_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_link_libraries(lengthwise_precompiled PRIVATE lengthwise_options torch)
target_precompile_headers(lengthwise_precompiled PRIVATE
  <ATen/core/Tensor.h> <absl/container/inlined_vector.h> <absl/status/status_macros.h>
  <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_format.h>)

# A sanitized build is always a second one, so it saves what time it can on the other headers too.
if(LENGTHWISE_SANITIZER)
  foreach(kind common tests)
    add_library(lengthwise_precompiled_${kind} OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
    target_link_libraries(lengthwise_precompiled_${kind} PRIVATE lengthwise_options absl::statusor)
    target_precompile_headers(lengthwise_precompiled_${kind} PRIVATE
      ${CMAKE_CURRENT_LIST_DIR}/common_headers.h)
  endforeach()
  target_precompile_headers(lengthwise_precompiled_tests PRIVATE <gmock/gmock.h>)
  target_compile_options(lengthwise_precompiled_tests PRIVATE -O0)
endif()

function(lengthwise_configure target)
  cmake_parse_arguments(ARG "TORCH" "" "SOURCES;LINKS" ${ARGN})
  target_sources(${target} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${target} PUBLIC lengthwise_options ${ARG_LINKS})
  if(ARG_TORCH)
    target_link_libraries(${target} PUBLIC torch)
    target_precompile_headers(${target} REUSE_FROM lengthwise_precompiled)
    # Matches the precompiled header, which was built for a library rather than a program.
    target_compile_options(${target} PRIVATE -fPIC)
  elseif(LENGTHWISE_SANITIZER)
    if(target MATCHES "_test$")
      target_precompile_headers(${target} REUSE_FROM lengthwise_precompiled_tests)
    else()
      target_precompile_headers(${target} REUSE_FROM lengthwise_precompiled_common)
    endif()
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()

# Each of these takes: NAME [TORCH] SOURCES file... LINKS target...
# TORCH marks a target whose own files include ATen headers.
function(lengthwise_library name)
  add_library(${name} STATIC)
  lengthwise_configure(${name} ${ARGN})
  # Most of a file's time goes to its headers, so several are compiled as one. Names that are local
  # to a file must therefore be unique within its library.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
endfunction()

function(lengthwise_program name)
  add_executable(${name})
  lengthwise_configure(${name} ${ARGN})
endfunction()

# For sources that take long to optimise and gain nothing by it. Not -O0: the linker may pick their
# copy of an inline function, such as std::string's, for the whole process and its libraries.
function(lengthwise_seldom_run)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O1)
endfunction()

function(lengthwise_test name)
  lengthwise_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock_main)
  # Tests spend their time in the compiler, not in running. The precompiled header needs -O2.
  if(NOT "TORCH" IN_LIST ARGN)
    target_compile_options(${name} PRIVATE -O0)
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()
