format: 1
module: model.pt
inputs:  # Dots nest: forward() takes the dicts `protein` and `ligand`.
  - {name: protein.features, dtype: float32, shape: [b, l_res, m_feat]}
  - name: protein.rotation
    dtype: float32
    shape: [b, l_res, 3, 3]
    pad: [[1, 0, 0], [0, 1, 0], [0, 0, 1]]  # A padded residue can be inverted like any other.
  - {name: protein.position, dtype: float32, shape: [b, l_res, 3]}
  - {name: ligand.features, dtype: float32, shape: [b, l_atm, m_feat]}
  - {name: ligand.position, dtype: float32, shape: [b, l_atm, 3]}
outputs:
  - {name: score, dtype: float32, shape: [b, l_res, l_atm]}
lengths:
  l_res: {max: 300}
  l_atm: {max: 60}
batching:
  thresholds: {l_res: [15]}
  max_wait: 200ms  # Only so that three callers are enough to show a batch.
