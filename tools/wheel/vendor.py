"""Usage: vendor.py PACKAGE

Copies into PACKAGE/_engine/lib each library of the running environment that the compiled parts in
PACKAGE need, but for LibTorch, which comes from the user's PyTorch. auditwheel would do that too,
but it refuses code that needs a newer libstdc++ than the system's.
"""

import subprocess
import sys
from pathlib import Path

from tools import licenses
from tools.detach_openssl import detach

ENVIRONMENT = Path(sys.prefix)

_FROM_TORCH = ("libc10", "libtorch")
_CPP_LIBRARY, _UNWINDER = "libstdc++.so.6", "libgcc_s.so.1"


def _patchelf(file: Path, *options: str) -> list[str]:
    return subprocess.check_output(["patchelf", *options, file], text=True).split()


def _own_name(name: str) -> str:
    """A process has one library of each name, and the host's must stay the host's."""
    return name.replace(".so", "-lengthwise.so", 1)


def _is_vendored(name: str) -> bool:
    is_ours = (ENVIRONMENT / "lib" / name).exists()
    return is_ours and not name.startswith(_FROM_TORCH) and name != _UNWINDER


def _copy_needed(ours: list[Path], folder: Path) -> list[Path]:
    """Returns the copies, which have their old names."""
    files = list(ours)
    for file in files:
        for name in filter(_is_vendored, _patchelf(file, "--print-needed")):
            if (copy := folder / name) not in files:
                strip = ENVIRONMENT / "bin/x86_64-conda-linux-gnu-strip"
                source = ENVIRONMENT / "lib" / name
                subprocess.run([strip, "--strip-unneeded", "-o", copy, source], check=True)
                files.append(copy)
    return files[len(ours) :]


def _relink(file: Path, folder: Path) -> None:
    for name in filter(_is_vendored, _patchelf(file, "--print-needed")):
        _patchelf(file, "--replace-needed", name, _own_name(name))
    way = folder.relative_to(file.parent, walk_up=True)
    _patchelf(file, "--set-rpath", f"$ORIGIN/{way}")


def main(package: Path) -> None:
    engine = package / "_engine"
    folder = engine / "lib"
    ours = [*package.glob("_native*.so"), *engine.glob("bin/*"), *folder.iterdir()]
    copies = _copy_needed(ours, folder)
    detach(folder)
    licenses.main(engine)
    for file in (*ours, *copies):
        _relink(file, folder)
    for file in copies:
        _patchelf(file, "--set-soname", _own_name(file.name))
        file.rename(file.with_name(_own_name(file.name)))
    # The system's C++ library is searched first, since PyTorch has it and two in use would clash.
    # Ours supplies only the few symbols that are too new for it.
    for file in ours:
        _patchelf(file, "--add-needed", _CPP_LIBRARY)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
