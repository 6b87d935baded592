# Builds under sanitizers, which tools/sanitize and tools/fuzz configure. They use Clang, which
# brings libFuzzer and checks the lock annotations too.

set(LENGTHWISE_SANITIZER "" CACHE STRING "address (with UBSan and fuzzing coverage) or thread")

if(NOT LENGTHWISE_SANITIZER)
  return()
elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "LENGTHWISE_SANITIZER needs Clang, not ${CMAKE_CXX_COMPILER_ID}")
elseif(LENGTHWISE_SANITIZER STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  set(ignores -fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitizer_ignores.txt
              -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitizer_ignores.txt)
elseif(LENGTHWISE_SANITIZER STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "LENGTHWISE_SANITIZER must be address or thread, not ${LENGTHWISE_SANITIZER}")
endif()

# Binutils' addr2line, which names the frames of a report, needs DWARF 4.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gdwarf-4 -gline-tables-only -fno-omit-frame-pointer")
add_link_options(${sanitizers})
add_compile_options(${sanitizers} ${ignores} --include=${CMAKE_CURRENT_LIST_DIR}/sanitizer_prelude.h)
# The prebuilt libraries come from GCC, whose names for templates Clang left behind in version 18.
add_compile_options(-fclang-abi-compat=17)
# ccache can reuse a precompiled header only if it holds no time.
add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
add_compile_options(-Werror=thread-safety-analysis)
# Checks indices that stay inside an allocation, which ASan cannot see.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
