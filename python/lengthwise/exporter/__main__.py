"""`python -m lengthwise.exporter`, for a checkout where the package is not installed."""

import sys

from lengthwise.exporter.cli import main

if __name__ == "__main__":
    sys.exit(main())
