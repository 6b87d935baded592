lengthwise_library(lengthwise_serving
  SOURCES load.cc metrics.cc model_manager.cc repository.cc served_model.cc task_thread.cc
  LINKS lengthwise_config lengthwise_runtime lengthwise_wire prometheus-cpp::core spdlog::spdlog)
# These run once or seldom, and optimising them takes longer than building the rest.
set_source_files_properties(load.cc model_manager.cc PROPERTIES COMPILE_OPTIONS -O0)
