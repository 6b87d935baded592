inputs:
  - &ids {name: ids, dtype: uint16, shape: [b, l_t], range: any, pad: 7}
  - {<<: *ids, name: other, wire_name: OTHER, shape: [l_u, b]}
  - {name: mask, dtype: bool, shape: [b, l_t], derive: mask}
  - {name: at, dtype: int32, shape: [b, l_t], derive: positions}
outputs:
  - {name: y, dtype: float16, shape: [b, l_t, l_u]}
lengths:
  l_t: {max: 6, side: pre, overflow: keep_head, keep_ends: [1, 1], pad_multiple: 4}
  l_u: {min: 0, max: 5, overflow: keep_tail, pad_to: 8}
