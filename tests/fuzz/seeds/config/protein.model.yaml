inputs:
  - name: protein.rotation
    dtype: float16
    shape: [b, l_r, 2, 2]
    pad: [[1, 0], [0, 1]]
  - {name: protein.distance, dtype: bfloat16, shape: [b, l_r, l_r], pad: -.inf}
  - {name: pairs, dtype: float32, shape: [b, l_r, l_r], derive: mask}
  - {name: singles, dtype: bool, shape: [b, l_r], derive: mask}
outputs:
  - {name: sites, dtype: int32, shape: [b, l_k]}
  - {name: count, dtype: int64, shape: [b]}
lengths:
  l_r: {max: 5}
  l_k: {from_output: count}
batching: {grouper: fifo, max_queue: 9, max_request_rows: 3}
