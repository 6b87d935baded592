"""Makes PyPI's torchvision import beside conda's PyTorch, in the Python that runs this.

Its native libraries are built for another PyTorch. They hold only detection operators and decoders,
which neither timm's models nor transformers' image processors use.
"""

from importlib import metadata
from pathlib import Path


def main() -> None:
    home = Path(str(metadata.distribution("torchvision").locate_file("torchvision")))
    for library in home.rglob("*.so"):
        library.unlink()
    # It describes those operators as it is imported.
    (home / "_meta_registrations.py").write_text("")


if __name__ == "__main__":
    main()
