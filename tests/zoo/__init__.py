"""Exports, serves and checks published models with trained weights. See docs/models.md."""
