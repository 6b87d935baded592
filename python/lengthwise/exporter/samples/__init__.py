"""Draws rows that fit an annotation, batches them as the server does, and compares answers."""
