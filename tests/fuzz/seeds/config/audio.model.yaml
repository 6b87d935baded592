inputs:
  - {name: wave, dtype: float32, shape: [b, l_w], range: [-100, 100]}
  - {name: mask, dtype: uint8, shape: [b, l_w], derive: mask}
  - {name: n, dtype: int64, derive: lengths, of: l_w}
outputs:
  - {name: frames, dtype: float32, shape: [b, l_f, 2]}
  - {name: score, dtype: float64, shape: [b]}
lengths:
  l_w: {min: 3, max: 7, overflow: windows, window: {overlap: 3, align: 2, max_total: 40}}
  l_f: {formula: "(l_w - 3) // 2 + 1"}
