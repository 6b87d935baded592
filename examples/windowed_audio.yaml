format: 1
module: model.pt
inputs:
  - {name: wave, dtype: float32, shape: [b, l_wave]}
outputs:
  - {name: frames, dtype: float32, shape: [b, 8, l_frames]}
lengths:
  l_wave:
    min: 400
    max: 160000  # Ten seconds at 16 kHz. Longer audio is cut into windows of this size.
    overflow: windows
    window: {overlap: 16000, align: 320, max_total: 9600000}  # `align` is the model's stride.
  l_frames: {formula: "(l_wave - 400) // 320 + 1"}
