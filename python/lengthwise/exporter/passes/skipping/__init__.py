"""Leaves out work that no output reads, or that another row has done."""
