lengthwise_library(lengthwise_engine
  SOURCES engine.cc open_request.cc shared_device.cc thread_cache.cc worker.cc
  LINKS lengthwise_scheduling absl::any_invocable Threads::Threads)
