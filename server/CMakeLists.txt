# Apart from the rest, so that it can be tested and fuzzed without LibTorch.
lengthwise_library(lengthwise_wire
  SOURCES wire.cc
  LINKS lengthwise_grouping lengthwise_proto lengthwise_rows)

lengthwise_program(lengthwise
  SOURCES calls.cc check_command.cc describe.cc inference.cc load.cc main.cc metrics.cc progress.cc
          repository.cc run_command.cc security.cc serve_command.cc service.cc stop_signal.cc
          thresholds_command.cc
  LINKS lengthwise_config lengthwise_runtime lengthwise_wire absl::log_initialize CLI11::CLI11
        gRPC::grpc++_reflection prometheus-cpp::pull spdlog::spdlog)
# These run once or seldom, and optimising them takes longer than building the rest.
set_source_files_properties(describe.cc load.cc main.cc serve_command.cc PROPERTIES COMPILE_OPTIONS -O0)
