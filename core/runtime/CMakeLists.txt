add_subdirectory(graph)

if(TARGET torch_cuda)
  set(gpu_source gpu_cuda.cc)
else()
  set(gpu_source gpu_absent.cc)
endif()

lengthwise_library(lengthwise_runtime TORCH
  SOURCES aoti_backend.cc archive.cc backend.cc cpu_executor.cc embedded_weights.cc gpu_executor.cc
          ${gpu_source} graph_backend.cc input_checks.cc module.cc package.cc staged_runner.cc
          threads.cc torchscript_arguments.cc torchscript_backend.cc
  LINKS lengthwise_engine lengthwise_graph lengthwise_ops lengthwise_padding absl::cleanup
        absl::crc32c libzip::zip nlohmann_json::nlohmann_json)

# With a toolkit but a CPU LibTorch, the CUDA source is still compiled, to catch mistakes early.
find_path(CUDA_RUNTIME_INCLUDE cuda_runtime_api.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(LENGTHWISE_BUILD_TESTS AND CUDA_RUNTIME_INCLUDE AND NOT TARGET torch_cuda)
  add_library(lengthwise_cuda_compiles OBJECT gpu_cuda.cc)
  target_link_libraries(lengthwise_cuda_compiles PRIVATE lengthwise_options torch)
  target_include_directories(lengthwise_cuda_compiles SYSTEM PRIVATE ${CUDA_RUNTIME_INCLUDE})
  target_compile_definitions(lengthwise_cuda_compiles PRIVATE C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
endif()
