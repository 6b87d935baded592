lengthwise_test(runtime_test TORCH
  SOURCES collection_test.cc gpu_executor_test.cc module_test.cc
  LINKS lengthwise_collection)
set_property(TEST runtime_test PROPERTY ENVIRONMENT "GTEST_FILTER=-Cuda/*")

add_test(NAME gpu_test COMMAND runtime_test --gtest_filter=Cuda/*)
set_tests_properties(gpu_test PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "there is no GPU")
