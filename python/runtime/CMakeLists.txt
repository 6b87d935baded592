# The exporter loads it, and it registers itself with PyTorch.
add_library(lengthwise_export MODULE)
lengthwise_configure(lengthwise_export TORCH SOURCES library.cc LINKS lengthwise_graph)
target_link_options(lengthwise_export PRIVATE
  LINKER:--no-undefined LINKER:--exclude-libs,ALL LINKER:--as-needed)

if(LENGTHWISE_BUILD_PYTHON AND NOT SKBUILD)
  # Where the editable package finds it.
  set_target_properties(lengthwise_export PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/lengthwise/_engine/lib)
endif()
