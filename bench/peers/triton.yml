# The wheel holds NVIDIA's tritonserver program and its Python backend. It needs NumPy 1, and so
# Python 3.12. PyTorch comes from conda-forge because PyPI's Linux wheels bring CUDA with them.
name: triton
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - numpy=1.26
  - pip
  - pip:
      - nvidia-pytriton==0.7.0
      - onnxruntime==1.32.0
      - transformers==5.27.1
      - numpy<2
