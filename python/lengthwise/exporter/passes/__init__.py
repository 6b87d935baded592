"""Rewrites of the plain graph that `tracing.pruning` leaves, in the order in which they run.

1. `packing`, or else `masking`, makes a batch give each row the answer that it gets alone.
   `checking.layout` chooses between them. The result is the program that a folder saves.
2. `lowering` lists the rest, which depend on the device and run at each compile: precision,
   `kernels` and `quantization` on a CPU, `cuda` on a GPU, `pooling` and `rounding`.
"""
