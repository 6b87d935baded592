# Apart from the rest, so that it can be tested and fuzzed without LibTorch.
lengthwise_library(lengthwise_wire
  SOURCES wire.cc
  LINKS lengthwise_grouping lengthwise_proto lengthwise_rows)

lengthwise_program(lengthwise
  SOURCES calls.cc check_command.cc describe.cc exposition.cc inference.cc load.cc logging.cc main.cc
          metrics.cc model_manager.cc progress.cc repository.cc run_command.cc security.cc
          serve_command.cc served_model.cc service.cc stop_signal.cc task_thread.cc
          thresholds_command.cc
  LINKS lengthwise_config lengthwise_health_descriptor lengthwise_runtime lengthwise_wire
        absl::log_initialize absl::log_sink_registry CLI11::CLI11 gRPC::grpc++_reflection
        prometheus-cpp::pull spdlog::spdlog)
# These run once or seldom, and optimising them takes longer than building the rest.
set_source_files_properties(describe.cc exposition.cc load.cc logging.cc main.cc model_manager.cc
  serve_command.cc PROPERTIES COMPILE_OPTIONS -O0)
