"""Usage: detach_openssl.py FOLDER

A copy of OpenSSL in FOLDER would read its settings and modules from the environment's path, which
on another machine could be anyone's. This gives it the usual /usr/local, with enough slashes to
keep the length.
"""

import os
import sys
from pathlib import Path


def detach(folder: Path) -> None:
    old = os.fsencode(sys.prefix)
    for file in folder.glob("libcrypto.so.*"):
        file.write_bytes(file.read_bytes().replace(old, b"/usr/local".ljust(len(old), b"/")))


if __name__ == "__main__":
    detach(Path(sys.argv[1]))
