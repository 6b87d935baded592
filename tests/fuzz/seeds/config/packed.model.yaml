layout: packed
inputs:
  - {name: ids, dtype: int32, shape: [b, l_t], range: [0, 999]}
  - {name: mask, dtype: int16, shape: [b, l_t], derive: mask}
  - {name: weight, dtype: uint32, shape: [b], range: any}
  - {name: starts, dtype: int32, derive: offsets, of: l_t}
outputs:
  - {name: y, dtype: float32, shape: [b, l_t, 2]}
lengths:
  l_t: {min: 0, max: 9}
batching: {spare_rows: true}
