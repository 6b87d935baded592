"""Turns PyTorch models into model folders that the server loads.

`api` and `cli` are the two ways in, and both end in `planning.plan`. On the way:

  sources/    a module, or a Hugging Face folder and a task, becomes one Description
  tracing/    captures its graph, and works out limits, ranges and length formulas
  passes/     rewrite the graph: packing or masking, then precision and kernels
  checking/   compares batches with lone rows
  packaging/  compiles, writes the folder, and recompiles
"""
