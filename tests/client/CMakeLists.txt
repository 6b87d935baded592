lengthwise_test(client_test
  SOURCES attempts_test.cc client_test.cc commands_test.cc echo_server.cc load_test.cc
          split_test.cc workload_test.cc
  LINKS lengthwise_client_commands lengthwise_proto)
