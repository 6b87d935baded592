layout: packed_steps
inputs:
  - {name: x, dtype: float32, shape: [b, l_t, 2]}
  - {name: alive, dtype: int64, derive: batch_sizes, of: l_t}
outputs:
  - {name: y, dtype: float32, shape: [b, l_t]}
  - {name: last, dtype: float32, shape: [1, b, 2]}
lengths:
  l_t: {max: 8}
