"""Models in Hugging Face's format, as a module and its annotation."""
