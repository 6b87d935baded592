"""How many unchanged architectures export, batch and answer rightly."""
