lengthwise_library(lengthwise_progress SOURCES progress.cc LINKS lengthwise_base)

lengthwise_program(lengthwise
  SOURCES check_command.cc file_run.cc input.cc json_lines_format.cc logging.cc main.cc
          model_source.cc npy_format.cc output.cc parquet_format.cc process.cc python_helper.cc
          record_command.cc run_command.cc thresholds_command.cc
  LINKS lengthwise_health_descriptor lengthwise_progress lengthwise_loading lengthwise_local
        lengthwise_server
        absl::log_initialize absl::log_sink_registry CLI11::CLI11)
lengthwise_seldom_run(logging.cc main.cc model_source.cc output.cc python_helper.cc record_command.cc
                      run_command.cc)
