"""Turns PyTorch models into model folders that the server loads.

`huggingface` makes a module and its `Annotation` from a published model. `pipeline` takes any such
pair through tracing, compiling, checking and writing, and knows nothing of where it came from.
"""
