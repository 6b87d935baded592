format: 1
module: model.pt2
inputs:
  - {name: x, dtype: float32, shape: [b, l_t, 4]}
outputs:
  - {name: y, dtype: float32, shape: [b, l_t, 2]}
lengths:
  l_t: {max: 200}
batching:
  thresholds: {l_t: [10, 50]}  # Three buckets, and one compiled module for them all.
  max_wait: 200ms  # Only so that a few callers are enough to show a batch.
