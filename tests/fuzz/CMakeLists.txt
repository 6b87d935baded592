# libFuzzer targets, which tools/fuzz runs. Other builds leave them out, but list them for clang-tidy.
lengthwise_library(lengthwise_round_trip
  SOURCES echo_check.cc make_request.cc round_trip.cc
  LINKS lengthwise_collation lengthwise_wire)
set_target_properties(lengthwise_round_trip PROPERTIES EXCLUDE_FROM_ALL ON)

function(lengthwise_fuzzer name)
  lengthwise_program(fuzz_${name} SOURCES ${name}_fuzzer.cc LINKS ${ARGN})
  target_compile_definitions(fuzz_${name} PRIVATE
    LENGTHWISE_FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES
    EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

lengthwise_fuzzer(annotation lengthwise_round_trip)
lengthwise_fuzzer(config lengthwise_dispatch lengthwise_round_trip)
lengthwise_fuzzer(formula lengthwise_annotation absl::int128)
lengthwise_fuzzer(graph lengthwise_graph_format absl::int128)
lengthwise_fuzzer(http lengthwise_http_routes)
lengthwise_fuzzer(request lengthwise_config lengthwise_round_trip absl::log_globals)
lengthwise_fuzzer(text lengthwise_tokenizer)
lengthwise_fuzzer(tokenizer lengthwise_tokenizer)
