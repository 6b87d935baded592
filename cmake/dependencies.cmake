# Protobuf and gRPC come before Torch, whose own search for protobuf would otherwise win.
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(Torch CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)  # To set the number of threads that LibTorch uses.
find_package(OpenSSL REQUIRED)  # gRPC brings it.
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS sdk exporters_otlp_grpc exporters_otlp_http)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# A wheel of PyTorch brings old headers of protobuf and fmt beside its own, so they are searched last.
set(torch_headers ${TORCH_INSTALL_PREFIX}/include)
if(EXISTS ${TORCH_INSTALL_PREFIX}/__init__.py)
  foreach(target c10 c10_cuda torch torch_cpu torch_cuda)
    foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
      if(TARGET ${target})
        get_property(folders TARGET ${target} PROPERTY ${property})
        list(REMOVE_ITEM folders ${torch_headers})
        set_property(TARGET ${target} PROPERTY ${property} ${folders})
      endif()
    endforeach()
  endforeach()
  target_compile_options(torch INTERFACE -idirafter${torch_headers})
endif()

# These two come with no CMake package. Their headers lie beside those of the others.
find_path(BEAST_INCLUDE_DIR boost/beast/version.hpp REQUIRED)
find_library(ONIGURUMA_LIBRARY onig REQUIRED)

if(LENGTHWISE_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  find_package(benchmark CONFIG REQUIRED)
endif()
