# Infinity needs NumPy 1, and so Python 3.12. PyTorch comes from conda-forge because PyPI's Linux
# wheels bring CUDA with them. The older PyTorch, optimum and transformers are the last with
# BetterTransformer, which lets Infinity's torch engine skip padding.
name: infinity
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.8.0=cpu_mkl*
  - numpy=1.26
  - pip
  - pip:
      - infinity-emb[server,torch,optimum]==0.0.78
      - onnxruntime==1.32.0
      - optimum==1.27.0
      - pyarrow==21.0.0
      - sentence-transformers==3.4.1
      - transformers==4.48.3
