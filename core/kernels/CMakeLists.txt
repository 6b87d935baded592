# Only the sanitizers' prelude includes abseil.
add_library(lengthwise_kernels_options INTERFACE)
target_link_libraries(lengthwise_kernels_options INTERFACE
  lengthwise_options $<$<BOOL:${LENGTHWISE_SANITIZER}>:absl::config>)

add_library(lengthwise_kernels STATIC
  balanced_matrix.cc dispatch.cc matrix.cc scratch.cc sharing.cc)
target_link_libraries(lengthwise_kernels PUBLIC lengthwise_kernels_options)
if(NOT LENGTHWISE_SANITIZER)
  set_source_files_properties(balanced_matrix.cc matrix.cc PROPERTIES COMPILE_OPTIONS -O3)
elseif(LENGTHWISE_SANITIZER STREQUAL "address")
  # In a buffer that was kept from a larger job, an overrun would go unseen.
  target_compile_definitions(lengthwise_kernels PRIVATE LENGTHWISE_EXACT_SCRATCH)
endif()

if(NOT CMAKE_NM)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=nm
    OUTPUT_VARIABLE nm OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(CMAKE_NM ${nm} CACHE FILEPATH "" FORCE)
endif()

# Compiles `source` into `target`, in the namespace `isa`. Further arguments are its flags.
function(lengthwise_kernels_build target source isa)
  set(name lengthwise_kernels_${isa})
  add_library(${name} OBJECT ${source})
  target_link_libraries(${name} PRIVATE lengthwise_kernels_options)
  target_compile_definitions(${name} PRIVATE LENGTHWISE_ISA=${isa})
  # The source says where to fuse a multiply and an add, so that every build rounds alike. With
  # link-time optimization, the object would have no code to check.
  target_compile_options(${name} PRIVATE -ffp-contract=off -fno-math-errno -fno-lto ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  if(LENGTHWISE_SANITIZER)
    # No path here depends on a fuzzer's bytes, and counting them would slow the innermost loops.
    target_compile_options(${name} PRIVATE
      -fno-sanitize=fuzzer-no-link -Wno-unused-command-line-argument)
  else()
    target_compile_options(${name} PRIVATE -O3)
  endif()
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${name}>)
  add_custom_command(TARGET ${target} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} -DOBJECT=$<TARGET_OBJECTS:${name}>
            -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_symbols.cmake)
endfunction()

set(avx2 -mavx2 -mfma)
set(avx2_vnni ${avx2} -mavxvnni)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512_vnni ${avx512} -mavx512vnni)
set(avx512_bf16 ${avx512_vnni} -mavx512bf16)
set(amx ${avx512_bf16} -mamx-tile -mamx-int8 -mamx-bf16)

# dispatch.cc lists the same builds. A sanitized one is slow to compile, so ASan gets one of each
# vector width, and TSan only one, since they all divide their work alike.
set(builds baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT LENGTHWISE_SANITIZER STREQUAL "thread")
  list(APPEND builds avx2 avx512_bf16)
  target_compile_definitions(lengthwise_kernels PUBLIC LENGTHWISE_MAIN_X86_BUILDS)
  if(NOT LENGTHWISE_SANITIZER)
    list(APPEND builds avx2_vnni avx512 avx512_vnni amx)
    target_compile_definitions(lengthwise_kernels PUBLIC LENGTHWISE_ALL_X86_BUILDS)
  endif()
endif()
foreach(isa IN LISTS builds)
  lengthwise_kernels_build(lengthwise_kernels variant.cc ${isa} ${${isa}})
endforeach()
