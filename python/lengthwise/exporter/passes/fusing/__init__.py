"""Passes that put the runtime's fused operators in place of the calls that they stand for."""
