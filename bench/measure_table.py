"""Times a padded embedding package on a grid of shapes, and prints a CSV for `simulate`."""

import argparse
import time
from pathlib import Path

from harness.stored import StoredModule

ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
LENGTHS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from lengthwise-export --layout padded")
    parser.add_argument("--max-elements", type=int, default=1024, help="skip larger batches")
    parser.add_argument("--repeats", type=int, default=3, help="the best one counts")
    options = parser.parse_args()
    package = StoredModule(options.folder)

    def seconds(rows: int, length: int) -> float:
        run = package.prepare([{"input_ids": [1] * length}] * rows)
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    print("rows,length,ms")
    for rows in ROWS:
        for length in LENGTHS:
            if rows * length <= options.max_elements:
                best = min(seconds(rows, length) for _ in range(options.repeats))
                print(f"{rows},{length},{1e3 * best:.3f}", flush=True)


if __name__ == "__main__":
    main()
