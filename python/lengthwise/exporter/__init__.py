"""Turns PyTorch models into model folders that the server loads.

`api` and `cli` are the two ways in, and both end in `checking.planning.plan`. Each folder imports
only those below it, and the plain modules beside this file:

  packaging/  compiles, writes the folder, and recompiles
  checking/   plans the export: tries each layout, and compares batches with lone rows
  passes/     rewrite the graph: packing or masking, then precision and kernels
  tracing/    captures the graph, and works out limits, ranges and length formulas
  sources/    a module, or a Hugging Face folder and a task, becomes one Description
  samples/    draws rows, and compares answers
  graph/      reads and edits a graph: its axes, its sizes, and what stands in a pass's way
"""
