inputs:
  - {name: x, dtype: float32, shape: [b]}
  - {name: wide, dtype: float32, shape: [4611686018427387904, 4], default: 1}
outputs: [{name: y, dtype: float32, shape: [b]}]
#records
{"x": 1}
