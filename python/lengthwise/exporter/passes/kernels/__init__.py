"""CPU kernels that are linked into a package, so that it needs nothing beside LibTorch.

The C++ in `cpp/` is built for every instruction set, and a package chooses among the builds when it
first runs. `rewrite` puts the kernels into a traced program, and is the place to start reading.
"""
