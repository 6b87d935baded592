"""What tests/package/run and tests/package/image share."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def prefix(tmp_path_factory) -> Path:
    """The tarball, unpacked under a path with a space in it."""
    (tarball,) = Path(os.environ["DIST"]).glob("*.tar.gz")
    folder = tmp_path_factory.mktemp("some where")
    subprocess.run(["tar", "-xf", tarball, "-C", folder], check=True)
    (unpacked,) = folder.iterdir()
    return unpacked


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory) -> Path:
    """A sentence-transformers folder with random weights."""
    from harness.random_models import save_random_bert

    folder = tmp_path_factory.mktemp("source") / "bert"
    save_random_bert(folder, layers=1, width=32, heads=2)
    return folder


@pytest.fixture(scope="session")
def tiny_reference(tiny_bert):
    from harness.eager import EagerEmbedder

    return EagerEmbedder(tiny_bert)
