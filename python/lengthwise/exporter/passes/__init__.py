"""Rewrites of the plain graph that `tracing.pruning` leaves, in the order in which they run.

1. `packing`, or else `masking`, makes a batch give each row the answer that it gets alone.
   `checking.layout` chooses between them, and the result is traced once more.
2. `lowering` lists the passes from that program to the graph that a folder stores.
3. `quantizing` puts that graph's layers into int8, if that was asked for.

`cuda` has the passes from the same program to a package that is compiled for one GPU.
"""
