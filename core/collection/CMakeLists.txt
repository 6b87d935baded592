lengthwise_library(lengthwise_collection TORCH
  SOURCES apply.cc collection.cc grouping.cc table.cc
  LINKS lengthwise_runtime)
