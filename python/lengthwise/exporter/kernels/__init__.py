"""CPU kernels that are compiled into a package, so that it needs nothing beside LibTorch.

`operators` declares them to PyTorch, `rewrite` puts them into a traced program, and `source` hands
the C++ in this folder to AOTInductor.
"""
