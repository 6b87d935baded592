"""The messages of proto/inference.proto, from protoc's descriptor set in inference.binpb.

Generated code would register the package `inference` globally, as tritonclient and KServe do, and
could not share a process with them. It would also tie this package to one version of protobuf.

The set is committed because pip's users have no protoc. When proto/ changes, a test in
tests/python/test_descriptor_set.py fails with the command that writes it again.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PACKAGE = "inference"
SERVICE = "GRPCInferenceService"
# Each takes a NAMERequest and returns a NAMEResponse.
METHODS = ("ServerReady", "ModelReady", "ModelMetadata", "ModelInfer", "RepositoryIndex")


def _load() -> dict[str, Any]:
    compiled = resources.files("lengthwise.client").joinpath("inference.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    declared = pool.FindFileByName("proto/inference.proto").message_types_by_name
    return {name: message_factory.GetMessageClass(kind) for name, kind in declared.items()}


# Top-level message classes by name.
CLASSES = _load()
