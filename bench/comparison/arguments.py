"""The command line of `./run bench`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from comparison import workloads
from comparison.effort import EFFORTS
from comparison.models import MODELS
from comparison.per_core.contender import PRECISIONS
from comparison.per_core.runtimes import RUNTIMES
from comparison.served import ours
from comparison.served.part import CONTENDERS
from harness.paths import CACHE


def parse(words: Sequence[str], description: str | None = None) -> argparse.Namespace:
    """Fills in the defaults. `runtimes` or `contenders` is empty if its part is not to run."""
    parser = _parser(description)
    arguments = parser.parse_args(words)
    cpu = arguments.device == "cpu"
    if arguments.in_flight is not None and not 2 <= arguments.in_flight <= 4096:
        parser.error(f"--in-flight must be from 2 to 4096, got {arguments.in_flight}")
    if arguments.p99_limit is not None and not 0 < arguments.p99_limit <= 1e6:
        parser.error(f"--p99-limit must be above 0 and at most 1e6, got {arguments.p99_limit}")

    named = {"per-core": arguments.runtimes, "served": arguments.contenders}
    parts = [arguments.part] if arguments.part else [part for part in named if named[part]]
    parts = parts or (list(named) if cpu else ["served"])
    if "per-core" in parts and not cpu:
        parser.error("the per-core part needs --device cpu")
    runtimes = arguments.runtimes or RUNTIMES
    contenders = arguments.contenders or (CONTENDERS if cpu else ours.POLICIES)
    arguments.runtimes = list(dict.fromkeys(runtimes)) if "per-core" in parts else []
    arguments.contenders = list(dict.fromkeys(contenders)) if "served" in parts else []

    arguments.model = arguments.model or ("minilm" if cpu else "bert-base")
    arguments.peer_workloads = arguments.peer_workloads or arguments.workloads[:1]
    arguments.in_flight = arguments.in_flight or (128 if cpu else 1024)
    limit_ms = MODELS[arguments.model].p99_limit_ms if cpu else 20
    arguments.p99_limit = arguments.p99_limit or limit_ms
    return arguments


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./run bench", description=description)
    add = parser.add_argument
    add(
        "--part",
        choices=("per-core", "served"),
        help="default: both, or the one whose runtimes or contenders are named",
    )
    add("--model", choices=MODELS, help="default: minilm; on a GPU, bert-base")
    add("--effort", choices=EFFORTS, default="standard", help="how long the measurements take")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="cuda runs in float16")
    add("--prepare", action="store_true", help="install, export and convert, but measure nothing")
    add("--models", type=Path, metavar="DIR", help="keep exports here, whatever the exporter does")
    add("--output", type=Path, metavar="DIR", default=CACHE / "bench", help="default: .cache/bench")

    add = parser.add_argument_group("the per-core part").add_argument
    add("--runtimes", nargs="+", choices=RUNTIMES, help="default: all")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="default: all")

    add = parser.add_argument_group("the served part").add_argument
    mixes = list(workloads.QUANTILES)
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: all; on a GPU, no peers")
    add("--workloads", nargs="+", choices=mixes, default=mixes, help="default: all")
    add("--peer-workloads", nargs="+", choices=mixes, help="for peers too (default: the first)")
    add("--in-flight", type=int, metavar="N", help="for the peak (default: 128; on a GPU, 1024)")
    add(
        "--p99-limit",
        type=float,
        metavar="MS",
        help="for goodput (default: 300 for minilm, 2400 for bert-base; on a GPU, 20)",
    )
    return parser
