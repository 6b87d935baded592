"""Turns PyTorch models into model folders that the server loads.

`api` and `cli` are the two ways in, and `huggingface` loads published models for the second.
`description` reads what the user says of the inputs. `planning` works out the rest, with `limits`,
`ranges` and `outputs`, and decides whether the model needs masking. `pipeline` compiles, checks and
writes the result, and `recompile` does so again from what the folder keeps.
"""
