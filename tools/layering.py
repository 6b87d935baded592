"""Checks that dependencies point one way.

The build cannot: every library's headers share one folder, so a stray #include still compiles.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tools import sources


@dataclass(frozen=True)
class Rule:
    """No file under `paths` may include a header whose name starts with one of `headers`."""

    paths: tuple[str, ...]
    headers: tuple[str, ...]
    reason: str


def _public(*names: str) -> tuple[str, ...]:
    return tuple(f"include/lengthwise/{name}.h" for name in names)


_CORE = ("core/", *_public("annotation", "collection", "grouper", "module", "ops", "padder"))
_POLICY = (
    "core/annotation/",
    "core/base/",
    "core/engine/",
    "core/grouping/",
    "core/json/",
    "core/probing/",
    "core/rows/",
    "core/scheduling/",
    *_public("annotation", "grouper"),
)
_CLIENT = ("client/", *_public("client"))

RULES = (
    Rule(
        _CORE,
        ("grpc/", "grpc++/", "grpcpp/", "google/protobuf/", "proto/", "prometheus/", "yaml-cpp/"),
        "core uses no gRPC, protobuf, Prometheus or YAML",
    ),
    Rule(
        (*_POLICY, *_CLIENT),
        ("ATen/", "c10/", "torch/"),
        "this part builds without LibTorch",
    ),
    Rule(_CORE, ("cli/", "client/", "config/", "server/", "serving/"), "core is the lowest layer"),
    Rule(("config/", *_CLIENT), ("server/",), "nothing depends on the server"),
)


def violations(root: Path, files: Iterable[Path]) -> list[str]:
    """One message for each forbidden header that one of `files` includes, at any depth."""
    return [
        f"{path}: includes {name}{'' if via == path else f' through {via}'}, but {rule.reason}"
        for path in files
        for rule in RULES
        if path.as_posix().startswith(rule.paths)
        for via in sources.with_headers(root, path)
        for name in sources.includes(root, via)
        if name.startswith(rule.headers)
    ]
