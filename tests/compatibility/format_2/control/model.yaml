format: 2
module: graph.json
inputs:
  - {name: x, dtype: float32, shape: [b, 3, l_t]}
outputs:
  - {name: y, dtype: float32, shape: [b, 4]}
lengths:
  l_t: {max: 24}
batching: {mixing: alone}
