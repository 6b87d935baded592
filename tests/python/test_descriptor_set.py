"""The descriptor set that the Python client ships, against the .proto files."""

import subprocess

import pytest

from harness.paths import REPOSITORY
from lengthwise.client import messages


def test_the_descriptor_set_is_in_step_with_the_proto_files(tmp_path):
    shipped, fresh = "python/lengthwise/client/inference.binpb", tmp_path / "fresh.binpb"
    protoc = ["protoc", "--include_imports", "proto/inference.proto", "-o"]
    subprocess.run([*protoc, fresh], cwd=REPOSITORY, check=True)
    if (REPOSITORY / shipped).read_bytes() != fresh.read_bytes():
        pytest.fail(
            f"proto/ has changed. In {REPOSITORY}, run: ./run exec {' '.join(protoc)} {shipped}"
        )


def test_methods_agree_with_the_service():
    file = messages.CLASSES["ModelInferRequest"].DESCRIPTOR.file
    service = file.pool.FindServiceByName(f"{messages.PACKAGE}.{messages.SERVICE}")
    for name in messages.METHODS:
        method = service.methods_by_name[name]
        assert (method.input_type.name, method.output_type.name) == (
            f"{name}Request",
            f"{name}Response",
        )
