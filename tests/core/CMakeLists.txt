lengthwise_test(core_test
  SOURCES annotation/annotation_test.cc
          base/line_reader_test.cc base/resources_test.cc base/scratch_folder_test.cc
          grouping/grouping_test.cc
          json/json_test.cc json/tensor_json_test.cc
          padding/collation_test.cc
          probing/check_test.cc probing/references_test.cc probing/samples_test.cc
          rows/distinct_test.cc rows/items_test.cc
          scheduling/devices_test.cc scheduling/planner_test.cc scheduling/policy_test.cc
          scheduling/shared_cells_test.cc
  LINKS lengthwise_collation lengthwise_json lengthwise_model)

# On its own, so that little has to be built to run it under ThreadSanitizer.
lengthwise_test(engine_test
  SOURCES engine/engine_test.cc engine/shared_device_test.cc engine/side_by_side_test.cc
  LINKS lengthwise_engine)

lengthwise_test(simulator_test SOURCES scheduling/simulator_test.cc LINKS lengthwise_simulator)
target_compile_definitions(simulator_test PRIVATE
  TIME_TABLE="${PROJECT_SOURCE_DIR}/bench/simulator/minilm_cpu.csv")

lengthwise_test(runtime_test TORCH
  SOURCES collection/collection_test.cc runtime/gpu_executor_test.cc runtime/module_test.cc
  LINKS lengthwise_collection lengthwise_loading)
set_property(TEST runtime_test PROPERTY ENVIRONMENT "GTEST_FILTER=-Cuda/*")

add_test(NAME gpu_test COMMAND runtime_test --gtest_filter=Cuda/*)
set_tests_properties(gpu_test PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "there is no GPU")

add_subdirectory(kernels)
add_subdirectory(ops)
