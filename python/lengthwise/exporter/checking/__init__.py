"""Decides what to export, by running the candidates against the original module.

`planning` is the place to start. `layout` chooses between packing and masking, `diagnosis` finds
where a batch parts from its lone rows, and `int8` chooses the layers to quantize.
"""
