lengthwise_library(lengthwise_simulator
  SOURCES simulator/outcome.cc simulator/simulation.cc simulator/time_table.cc
  LINKS lengthwise_client_commands lengthwise_scheduling)
lengthwise_program(simulate SOURCES simulator/main.cc LINKS lengthwise_simulator absl::flags_parse)

lengthwise_program(micro_benchmarks
  SOURCES micro.cc
  LINKS lengthwise_client_commands lengthwise_collation lengthwise_scheduling benchmark::benchmark)

lengthwise_program(arithmetic_rate SOURCES arithmetic_rate.cc)
lengthwise_program(echo_server SOURCES echo_server.cc LINKS lengthwise_proto)
