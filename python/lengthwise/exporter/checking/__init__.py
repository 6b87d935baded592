"""Compares batches with lone rows, and finds where they part."""
