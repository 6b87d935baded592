inputs:
  - {name: x, dtype: float64, shape: [b, m_c, l_t]}
  - {name: extra, dtype: uint64, shape: [b, .run.], range: any}
  - {name: flag, dtype: bool, shape: [b], default: 1}
  - {name: heat, dtype: float32, shape: [], default: 0.5}
outputs:
  - {name: y, dtype: float32, shape: [m_c, b, l_d]}
lengths:
  l_t: {max: 6, overflow: keep_tail}
  l_d: {formula: "l_t * m_c"}
