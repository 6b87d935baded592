"""What the benchmark says while it runs."""

import sys


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)
