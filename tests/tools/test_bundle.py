"""What the container image holds must run with nothing from the checkout."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_BIN", ROOT / "build" / "bin")).resolve().parent


def test_a_moved_bundle_finds_its_libraries_in_itself() -> None:
    # Not tmp_path: pytest keeps those, and a bundle is large.
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([ROOT / "tools" / "bundle", Path(scratch, "gathered"), BUILD], check=True)
        bundle = Path(scratch, "gathered").rename(Path(scratch, "moved"))
        files = [*bundle.glob("bin/*"), bundle / "lib" / "liblengthwise_ops.so"]
        found = subprocess.check_output([str(shutil.which("ldd")), *files], env={}, text=True)
        assert f"{bundle}/bin/../lib/libtorch_cpu.so" in found
        assert "not found" not in found
        assert f"{ROOT}/" not in found
        # MKL opens this one by name, so ldd says nothing about it.
        assert list(bundle.glob("lib/libmkl_def.so.*"))
        # Nor about OpenSSL's settings and modules, whose folders are compiled into it.
        (crypto,) = bundle.glob("lib/libcrypto.so.*")
        assert bytes(ROOT) not in crypto.read_bytes()
