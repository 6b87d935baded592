"""int8 on a CPU: which layers to quantize, how, and what that costs in accuracy.

The kernels give each token a scale of its own as it arrives, so samples fix no range. They serve to
smooth each layer's input channels, and to measure the loss.
"""
