"""Builds, tests and measures Lengthwise on a GPU host with no network.

The host needs g++, CMake, Ninja, the CUDA toolkit, and a Python (PYTHON, or python3) with a CUDA
wheel of PyTorch and this package's `export` extra, matplotlib and prometheus-client. A command
builds and exports what its stages need, unless an earlier one has.
"""

import argparse
import importlib.util
import signal
import sys
from pathlib import Path

from comparison import machine
from gpu.runner import Runner
from gpu.stages import BUILD, build, expected_seconds, stages, steps
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.target import Target

_LIBRARIES = (
    "torch",
    "triton",
    "sentence_transformers",
    "PIL",
    "yaml",
    "safetensors",
    "grpc",
    "matplotlib",
    "prometheus_client",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/gpu.sh", description=__doc__)
    add = parser.add_argument
    add("kit", nargs="?", type=Path, help="from bench/gpu_kit.sh (default: the host's libraries)")
    add("--stage", nargs="+", action="extend", choices=stages(BUILD), help="default: all")
    add("--output", type=Path, default=BUILD / "results", help="default: build-gpu/results")
    add("--minutes", type=float, default=30, help="the most that it may take in all (default: 30)")
    arguments = parser.parse_args()
    if arguments.kit and not arguments.kit.is_file():
        parser.error(f"there is no kit at {arguments.kit}; make one with bench/gpu_kit.sh")
    arguments.output = arguments.output.resolve()
    known = stages(arguments.output)
    arguments.stage = {name: known[name] for name in arguments.stage or known}
    needed = expected_seconds(list(arguments.stage.values())) / 60
    if not arguments.minutes >= needed:
        parser.error(f"these stages need --minutes {needed:g} or more; raise it, or name fewer")
    return arguments


def require_host() -> None:
    """Exits if the stages could only fail."""
    if missing := [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]:
        sys.exit(f"error: {sys.executable} lacks {', '.join(missing)}; install it, or set PYTHON")
    try:
        Target("cuda").require_device()
    except ExportError as error:
        sys.exit(f"error: {error.cause}")


def main() -> None:
    arguments = parse_arguments()
    # Unwinding on SIGTERM too stops the parts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    output = arguments.output
    runner = Runner(output, 60 * arguments.minutes)
    try:
        output.mkdir(parents=True, exist_ok=True)
        require_host()
        runner.record(f"\n# On {machine.describe('cuda')}\n")
        failed = runner.run(steps(arguments.stage, build(arguments.kit), bool(arguments.kit)))
    except OSError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"interrupted; what was finished is in {output}")
    if failed:
        sys.exit(f"error: these parts failed, as {output} tells: {'; '.join(failed)}")
    print(f"Every part passed. The results are in {output}")


if __name__ == "__main__":
    main()
