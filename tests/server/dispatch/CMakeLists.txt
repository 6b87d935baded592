lengthwise_test(dispatch_test
  SOURCES dispatcher_test.cc intake_test.cc local_job_test.cc memory_test.cc model_manager_test.cc
    reactors_test.cc
  LINKS lengthwise_dispatch lengthwise_local)
