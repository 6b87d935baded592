"""Checks that dependencies point one way.

The build cannot: every library's headers share one folder, so a stray #include still compiles.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tools import sources


@dataclass(frozen=True)
class Rule:
    """No file under `paths`, unless it is under `exempt`, may include a header whose name starts
    with one of `headers`.
    """

    paths: tuple[str, ...]
    headers: tuple[str, ...]
    reason: str
    exempt: tuple[str, ...] = ()


def _public(*names: str) -> tuple[str, ...]:
    return tuple(f"include/lengthwise/{name}.h" for name in names)


_CORE = ("core/", *_public("annotation", "collection", "grouper", "module", "ops", "padder"))
_CLIENT = ("client/", *_public("client"))
_SERVER = ("server/", "local/", "config/")
# The folders of core/, from the top down, as the manual lists them.
_MANUAL = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
CORE_ORDER = tuple(
    f"core/{name}/"
    for name in re.findall(r"^  (\w+)/ ", _MANUAL.partition("\ncore/ ")[2], re.MULTILINE)
)
_WITHOUT_TORCH = (
    "config/",
    "core/annotation/",
    "core/base/",
    "core/engine/",
    "core/grouping/",
    "core/json/",
    "core/kernels/",
    "core/media/",
    "core/model/",
    "core/probing/",
    "core/rows/",
    "core/scheduling/",
    "core/tasks/",
    "core/text/",
    "local/",
    "server/",
    *_public("annotation", "grouper"),
    *_CLIENT,
)
_GRPC = ("grpc/", "grpc++/", "grpcpp/", "google/protobuf/", "proto/")

RULES = (
    *(
        Rule((layer,), CORE_ORDER[:depth], f"{layer} depends on nothing above it")
        for depth, layer in enumerate(CORE_ORDER)
    ),
    Rule(("core/",), ("",), "docs/architecture.md gives its folder no place", exempt=CORE_ORDER),
    Rule(("server/",), ("server/cli/",), "nothing depends on the program", exempt=("server/cli/",)),
    Rule(
        ("server/dispatch/",),
        ("server/grpc/", "server/http/", "server/telemetry/", "server/parts.h", "server/server.h"),
        "server/dispatch/ depends on nothing above it",
    ),
    Rule(("config/",), ("server/", "local/"), "config/ depends on nothing above it"),
    Rule(("local/", "python/native/"), ("server/", *_GRPC), "a model in process needs no server"),
    Rule(_SERVER, ("client/",), "the server does not depend on the client"),
    Rule(_CORE, (*_SERVER, "client/"), "core depends on nothing above it"),
    Rule(_CLIENT, _SERVER, "the client does not depend on the server"),
    Rule(_CORE, (*_GRPC, "prometheus/", "yaml-cpp/"), "core uses no gRPC, Prometheus or YAML"),
    Rule(_SERVER, _GRPC, "only server/grpc/ uses gRPC and protobuf", exempt=("server/grpc/",)),
    Rule(
        (*_SERVER, *_CORE),
        ("boost/",),
        "only server/http/ and server/net/ use Boost",
        exempt=("server/http/", "server/net/"),
    ),
    Rule(
        (*_SERVER, *_CORE),
        ("opentelemetry/",),
        "only server/telemetry/ uses OpenTelemetry",
        exempt=("server/telemetry/",),
    ),
    Rule(
        _WITHOUT_TORCH,
        ("ATen/", "c10/", "torch/"),
        "this part builds without LibTorch",
        exempt=("server/cli/", "core/model/loading/"),
    ),
    Rule(
        (*_SERVER, *_CORE, "bench/", "examples/"),
        ("core/engine/engine.h",),
        "only Model submits to the engine",
        exempt=("core/engine/", "core/model/model.cc"),
    ),
)


def violations(root: Path, files: Iterable[Path]) -> list[str]:
    """One message for each forbidden header that one of `files` includes, at any depth."""
    return [
        f"{path}: includes {name}{'' if via == path else f' through {via}'}, but {rule.reason}"
        for path in files
        for rule in RULES
        if path.as_posix().startswith(rule.paths) and not path.as_posix().startswith(rule.exempt)
        for via in sources.with_headers(root, path)
        for name in sources.includes(root, via)
        if name.startswith(rule.headers)
    ]
