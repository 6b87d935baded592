# Collate and Split work on plain memory. Only Padders that users write need tensors.
lengthwise_library(lengthwise_collation
  SOURCES collate.cc frame.cc split.cc
  LINKS lengthwise_grouping lengthwise_rows)

lengthwise_library(lengthwise_padding TORCH
  SOURCES padders.cc tensors.cc
  LINKS lengthwise_collation)
