"""Helpers shared by the demo, the GPU benchmark and the end-to-end tests."""
