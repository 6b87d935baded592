lengthwise_test(core_test
  SOURCES annotation_test.cc collation_test.cc cpu_quota_test.cc grouping_test.cc request_test.cc
  LINKS lengthwise_collation lengthwise_model_spec)

# On its own, so that little has to be built to run it under ThreadSanitizer.
lengthwise_test(engine_test
  SOURCES engine_test.cc shared_device_test.cc side_by_side_test.cc LINKS lengthwise_engine)

lengthwise_test(simulator_test SOURCES simulator_test.cc LINKS lengthwise_simulator)
target_compile_definitions(simulator_test PRIVATE
  TIME_TABLE="${PROJECT_SOURCE_DIR}/bench/simulator/minilm_cpu.csv")
