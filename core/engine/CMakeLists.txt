lengthwise_library(lengthwise_engine
  SOURCES call.cc core_shares.cc engine.cc queue.cc shared_device.cc short_turn.cc worker.cc
  LINKS lengthwise_grouping lengthwise_rows absl::any_invocable Threads::Threads)
