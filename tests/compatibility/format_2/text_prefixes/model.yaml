format: 2
module: graph.json
inputs:
  - {name: lengthwise_positions, dtype: int64, shape: [b, l_t], derive: positions}
  - {name: lengthwise_offsets, dtype: int32, derive: offsets, of: l_t}
  - {name: ids, dtype: int64, shape: [b, l_t], range: [0, 29]}
  - {name: lengthwise_shared, dtype: int32, shape: [b], derive: shared, of: l_t}
outputs:
  - {name: y, dtype: float32, shape: [b, 16]}
lengths:
  l_t: {max: 24}
layout: packed
batching: {spare_rows: true}
