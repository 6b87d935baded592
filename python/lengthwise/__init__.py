"""Python tools for the Lengthwise inference server.

Importing this package does not import PyTorch. The exporter needs the `export` extra.
"""

__version__ = "0.1.0"
