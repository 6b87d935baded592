lengthwise_program(lengthwise
  SOURCES check_command.cc logging.cc main.cc progress.cc run_command.cc thresholds_command.cc
  LINKS lengthwise_health_descriptor lengthwise_server absl::log_initialize absl::log_sink_registry
        CLI11::CLI11)
# These run once or seldom, and optimising them takes longer than building the rest.
set_source_files_properties(logging.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)
