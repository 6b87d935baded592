lengthwise_program(client_test
  SOURCES client_test.cc commands_test.cc echo_server.cc input_files_test.cc load_test.cc
          workload_test.cc
  LINKS lengthwise_client_commands lengthwise_proto GTest::gmock_main)
target_compile_options(client_test PRIVATE -O0)
set_target_properties(client_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME client_test COMMAND client_test --gtest_brief=1)
set_tests_properties(client_test PROPERTIES TIMEOUT 300)
