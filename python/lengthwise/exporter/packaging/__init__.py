"""Compiles a graph, writes the model folder, and compiles it again elsewhere."""
