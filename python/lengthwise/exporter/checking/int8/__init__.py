"""Which layers to quantize to int8, and what that costs in accuracy."""
