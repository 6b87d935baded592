format: 2
module: graph.json
inputs:
  - {name: lengthwise_positions, dtype: int64, shape: [b, l_t], derive: positions}
  - {name: lengthwise_offsets, dtype: int32, derive: offsets, of: l_t}
  - {name: ids, dtype: int64, shape: [b, l_t], range: [0, 29]}
outputs:
  - {name: y, dtype: float32, shape: [b, 16]}
lengths:
  l_t: {max: 24}
layout: packed
batching: {spare_rows: true}
check: {tolerance: 0.0001, reference_tolerance: 0.05}
