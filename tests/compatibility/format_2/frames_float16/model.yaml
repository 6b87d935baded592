format: 2
module: graph.json
inputs:
  - {name: x, dtype: float32, shape: [b, 3, l_t]}
  - {name: lengthwise_l_t, dtype: int64, shape: [b], derive: lengths, of: l_t}
outputs:
  - {name: y, dtype: float32, shape: [b, l_y, 8]}
lengths:
  l_t: {max: 24}
  l_y: {formula: (l_t + 1) // 2}
check: {reference_tolerance: 0.01}
