# The exporter compiles the kernels itself. This gives them the project's warnings and clang-tidy,
# in the build that has the most code.
set(kernels ${PROJECT_SOURCE_DIR}/python/lengthwise/exporter/passes/kernels/cpp)
add_library(lengthwise_kernels_compile OBJECT emulated.cc
  ${kernels}/allocation.cc ${kernels}/dispatch.cc ${kernels}/entry_points.cc ${kernels}/variant.cc)
target_link_libraries(lengthwise_kernels_compile PRIVATE lengthwise_options OpenMP::OpenMP_CXX)
target_include_directories(lengthwise_kernels_compile PRIVATE ${kernels})
target_include_directories(lengthwise_kernels_compile SYSTEM PRIVATE ${TORCH_INSTALL_PREFIX}/include)
target_compile_definitions(lengthwise_kernels_compile PRIVATE LENGTHWISE_ISA=amx)
set_source_files_properties(${kernels}/variant.cc PROPERTIES COMPILE_OPTIONS -march=sapphirerapids)
set_source_files_properties(emulated.cc PROPERTIES COMPILE_OPTIONS -march=icelake-server)
