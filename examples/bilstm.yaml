format: 1
module: model.pt
layout: packed_steps  # [b, l_t, ...] reaches the module as a PackedSequence's data.
inputs:
  - {name: frames, dtype: float32, shape: [b, l_t, 6]}
  - {name: batch_sizes, dtype: int64, derive: batch_sizes, of: l_t}
outputs:
  - {name: steps, dtype: float32, shape: [b, l_t, 32]}
  - {name: last, dtype: float32, shape: [2, b, 16]}  # The batch axis may be anywhere.
lengths:
  l_t: {max: 400}
batching:
  max_wait: 200ms  # Only so that a few callers are enough to show a batch.
