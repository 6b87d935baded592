# The readers need no LibTorch, so they are fuzzed under the sanitizers.
lengthwise_library(lengthwise_graph_format
  SOURCES format/graph_file.cc format/weights_file.cc
  LINKS lengthwise_json ZLIB::ZLIB)

lengthwise_library(lengthwise_graph TORCH
  SOURCES allowed.cc aten.cc aten_checks.cc binder.cc control.cc graph.cc memory.cc numbers.cc
          operators.cc prefixes.cc program.cc room.cc fused/support.cc
          fused/attention.cc fused/convolution.cc fused/convolvers.cc fused/embedding.cc
          fused/experts.cc fused/layer.cc fused/linear.cc fused/matrices.cc fused/max_pool.cc
          fused/norm.cc fused/plain_attention.cc fused/pointwise.cc fused/recurrent.cc
          fused/segments.cc fused/sliding.cc fused/stripes.cc
  LINKS lengthwise_graph_format lengthwise_kernels lengthwise_padding absl::cleanup)
set_target_properties(lengthwise_graph PROPERTIES UNITY_BUILD_BATCH_SIZE 12)
# At -O2, GCC leaves a loop over a row scalar unless it knows the row's width.
target_compile_options(lengthwise_graph PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
