"""Rewrites for CUDA. Which kernel is fastest depends on the GPU, so each offers alternatives.

`choices` says what an alternative is, `products` and `attention` find them in a graph, and `tuning`
times them on the GPU at hand. Importing `attention` or `tiled` needs Triton, which comes with
PyTorch's CUDA wheel.
"""
