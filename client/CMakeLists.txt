lengthwise_library(lengthwise_client
  SOURCES address.cc attempts.cc client.cc connection.cc credentials.cc diagnosis.cc forks.cc
          split.cc wire.cc
  LINKS lengthwise_annotation absl::any_invocable)
target_link_libraries(lengthwise_client PRIVATE lengthwise_proto OpenSSL::Crypto)

lengthwise_library(lengthwise_client_commands
  SOURCES bench_command.cc commands.cc load.cc report.cc request_json.cc workload.cc
  LINKS lengthwise_client lengthwise_json absl::absl_check absl::time Threads::Threads)

lengthwise_program(lengthwise-client SOURCES main.cc LINKS lengthwise_client_commands CLI11::CLI11)
# Arguments are parsed once, and optimising CLI11 takes longer than building the rest.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
