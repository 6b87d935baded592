"""int8 on a CPU: how a layer is quantized. `checking.int8` chooses the layers.

The kernels give each token a scale of its own as it arrives, so samples fix no range. They serve to
smooth each layer's input channels, and to measure the loss.
"""
