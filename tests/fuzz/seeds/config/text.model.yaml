format: 1
module: [model.pt2, model.pt]
inputs:
  - {name: ids, dtype: int64, shape: [b, l_t], range: [0, 30521], pad: 0}
  - {name: mask, dtype: int64, shape: [b, l_t], derive: mask}
  - {name: kind, dtype: int8, shape: [b, l_t], range: [0, 1], default: 0}
outputs:
  - {name: pooled, dtype: float32, shape: [b, 4]}
  - {name: tokens, dtype: float32, shape: "(b, l_t, 2)"}
lengths:
  l_t: {max: 12}
batching: {thresholds: {l_t: [4, 8]}, max_rows: 8, max_wait: 2ms, max_elements: 1_000}
check: {on_mismatch: refuse, tolerance: 1e-3}
