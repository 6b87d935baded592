"""The part of proto/inference.proto that the client uses. A test keeps the two in step.

Generated code would register the package `inference` globally, as tritonclient and KServe do, and
could not share a process with them. It would also tie this package to one version of protobuf.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PACKAGE = "inference"
SERVICE = "GRPCInferenceService"
# Each takes a NAMERequest and returns a NAMEResponse.
METHODS = ("ServerReady", "ModelReady", "ModelMetadata", "ModelInfer", "RepositoryIndex")

_TENSOR = ("string name 1", "string datatype 2", "repeated int64 shape 3")
_CALL = ("string model_name 1", "string model_version 2", "map InferParameter parameters 4")

# A nested message comes after the one that holds it. Maps have string keys.
_MESSAGES = {
    "ServerReadyRequest": (),
    "ServerReadyResponse": ("bool ready 1",),
    "ModelReadyRequest": ("string name 1", "string version 2"),
    "ModelReadyResponse": ("bool ready 1",),
    "ModelMetadataRequest": ("string name 1", "string version 2"),
    "ModelMetadataResponse": (
        "string name 1",
        "repeated string versions 2",
        "repeated ModelMetadataResponse.TensorMetadata inputs 4",
        "repeated ModelMetadataResponse.TensorMetadata outputs 5",
        "map string properties 6",
    ),
    "ModelMetadataResponse.TensorMetadata": _TENSOR,
    "InferParameter": ("bool bool_param 1", "uint64 uint64_param 5"),
    "ModelInferRequest": (
        *_CALL,
        "repeated ModelInferRequest.InferInputTensor inputs 5",
        "repeated ModelInferRequest.InferRequestedOutputTensor outputs 6",
        "repeated bytes raw_input_contents 7",
    ),
    "ModelInferRequest.InferInputTensor": _TENSOR,
    "ModelInferRequest.InferRequestedOutputTensor": ("string name 1",),
    "ModelInferResponse": (
        *_CALL,
        "repeated ModelInferResponse.InferOutputTensor outputs 5",
        "repeated bytes raw_output_contents 6",
    ),
    "ModelInferResponse.InferOutputTensor": _TENSOR,
    "RepositoryIndexRequest": ("bool ready 2",),
    "RepositoryIndexResponse": ("repeated RepositoryIndexResponse.ModelIndex models 1",),
    "RepositoryIndexResponse.ModelIndex": ("string name 1",),
}

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: Any, owner: str, declaration: str) -> None:
    *modifiers, kind, name, number = declaration.split()
    if modifiers == ["map"]:
        entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        _add_field(entry, owner, "string key 1")
        _add_field(entry, owner, f"{kind} value 2")
        kind = f"{owner}.{entry.name}"
    label = _Field.LABEL_REPEATED if modifiers else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{PACKAGE}.{kind}"


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="client.proto", package=PACKAGE, syntax="proto3")
    declared: dict[str, Any] = {}
    for full_name, fields in _MESSAGES.items():
        outer, _, name = full_name.rpartition(".")
        siblings = declared[outer].nested_type if outer else file.message_type
        declared[full_name] = siblings.add(name=name)
        for declaration in fields:
            _add_field(declared[full_name], full_name, declaration)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{PACKAGE}.{name}"))
        for name in _MESSAGES
    }


# Message classes by name.
CLASSES = _build()
