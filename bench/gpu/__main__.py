"""Builds, tests and measures Lengthwise on a GPU host with no network.

The host needs g++, CMake, Ninja, the CUDA toolkit, and a Python (PYTHON, or python3) with a CUDA
wheel of PyTorch and this package's `export` extra, matplotlib and prometheus-client. Each stage
builds and exports what it needs, unless an earlier one has.
"""

import argparse
import importlib.util
import signal
import sys
from pathlib import Path

from comparison import machine
from gpu.runner import Runner
from gpu.stages import BUILD, STAGES, steps

_LIBRARIES = (
    "torch",
    "triton",
    "sentence_transformers",
    "PIL",
    "yaml",
    "grpc",
    "matplotlib",
    "prometheus_client",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/gpu.sh", description=__doc__)
    add = parser.add_argument
    add("kit", nargs="?", type=Path, help="from bench/gpu_kit.sh (default: the host's libraries)")
    add("--stage", action="append", choices=STAGES, help="may be repeated (default: all)")
    add("--output", type=Path, default=BUILD / "results", help="default: build-gpu/results")
    add("--minutes", type=float, default=8, help="the most that a stage may take (default: 8)")
    arguments = parser.parse_args()
    if arguments.kit and not arguments.kit.is_file():
        parser.error(f"there is no kit at {arguments.kit}; make one with bench/gpu_kit.sh")
    if not arguments.minutes > 0:
        parser.error(f"--minutes must be above 0, got {arguments.minutes}")
    return arguments


def describe_host() -> tuple[str, str]:
    """The hardware, and the GPU's compute capability. Exits if the stages could only fail."""
    if missing := [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]:
        sys.exit(f"error: {sys.executable} lacks {', '.join(missing)}; install it, or set PYTHON")
    import torch

    if not torch.cuda.is_available():
        sys.exit(
            f"error: PyTorch {torch.__version__} sees no GPU; it needs a CUDA wheel and a driver"
        )
    return machine.describe("cuda"), ".".join(map(str, torch.cuda.get_device_capability()))


def main() -> None:
    arguments = parse_arguments()
    # Unwinding on SIGTERM too stops the parts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    output, failed = arguments.output.resolve(), []
    try:
        output.mkdir(parents=True, exist_ok=True)
        for stage in arguments.stage or STAGES:
            runner = Runner(output, stage, 60 * arguments.minutes)
            hardware, capability = describe_host()
            runner.record(f"\n# {stage}, on {hardware}\n")
            failed += runner.run(steps(stage, arguments.kit, capability, output))
    except OSError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"interrupted; what was finished is in {output}")
    if failed:
        sys.exit(f"error: these parts failed, as {output} tells: {'; '.join(failed)}")
    print(f"Every part passed. The results are in {output}")


if __name__ == "__main__":
    main()
