# The runtimes that are measured in process, and what converts a model for them and for llama.cpp.
# PyTorch comes from conda-forge because PyPI's Linux wheels bring CUDA with them.
name: runtimes
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - pip
  - pip:
      - ctranslate2==4.9.5
      - gguf==0.19.0
      - nncf==3.4.0
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - openvino==2026.5.1
      - transformers==5.27.1
