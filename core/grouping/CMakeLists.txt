lengthwise_library(lengthwise_grouping
  SOURCES adaptive_grouper.cc batching.cc best_thresholds.cc cost_model.cc groupers.cc pricing.cc
          shape_grid.cc
  LINKS lengthwise_annotation absl::absl_check absl::flat_hash_map absl::int128)
