# The CMake package of an unpacked Lengthwise tarball. It defines:
#
#   lengthwise::lengthwise   Every header but client.h, with LibTorch and abseil.
#   lengthwise::client       client.h and annotation.h, with abseil and no LibTorch.
#
# Both use the tarball's own copies of those libraries, so nothing else is searched for.

if(TARGET lengthwise::lengthwise)
  return()
endif()

function(_lengthwise_import_targets)
  get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  set(lib "${prefix}/lib")
  set(abseil_headers "${prefix}/third_party/abseil")
  set(torch_headers "${prefix}/third_party/torch" "${prefix}/third_party/torch/torch/csrc/api/include")
  file(GLOB abseil "${lib}/libabsl_*.so.*")
  # The libraries need a newer C++ runtime than the project's compiler may have.
  set(runtime "${lib}/libstdc++.so.6" "${lib}/libgcc_s.so.1")
  set(torch "${lib}/libtorch_cpu.so" "${lib}/libc10.so")

  add_library(lengthwise::lengthwise SHARED IMPORTED)
  set_target_properties(lengthwise::lengthwise PROPERTIES
    IMPORTED_LOCATION "${lib}/liblengthwise.so"
    IMPORTED_SONAME liblengthwise.so
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include;${abseil_headers};${torch_headers}"
    INTERFACE_LINK_LIBRARIES "${lib}/liblengthwise_ops.so;${torch};${abseil};${runtime}")

  add_library(lengthwise::client SHARED IMPORTED)
  set_target_properties(lengthwise::client PROPERTIES
    IMPORTED_LOCATION "${lib}/liblengthwise_client.so"
    IMPORTED_SONAME liblengthwise_client.so
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include;${abseil_headers}"
    INTERFACE_LINK_LIBRARIES "${abseil};${runtime}")
endfunction()

_lengthwise_import_targets()
