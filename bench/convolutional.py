"""Times Wav2Vec2 and ResNet-50 beside ONNX Runtime: float32, one item at a time, on one core."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from comparison import machine, peers
from comparison.contender import UnavailableError
from harness.minilm import exporter_command, exporter_environment
from harness.stored import StoredModule
from harness.table import format_table
from lengthwise.exporter.samples.check import relative_error

_ROUNDS = 9
# Each is within 1e-4 of the exact answer, or in ONNX Runtime's case near that.
_MOST_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Model:
    name: str
    task: str
    # Each item's title, and its lengths.
    sizes: dict[str, tuple[int, ...]]

    def item(self, lengths: tuple[int, ...]) -> torch.Tensor:
        torch.manual_seed(0)
        if self.task == "speech":
            return torch.randn(lengths) / 4
        return torch.randint(256, (*lengths, 3), dtype=torch.uint8)


MODELS = (
    Model("facebook/wav2vec2-base-960h", "speech", {"2 s": (32_000,), "10 s": (160_000,)}),
    Model("microsoft/resnet-50", "image", {"224 x 224": (224, 224), "480 x 640": (480, 640)}),
)


def measure(model: Model, folder: Path, scratch: Path) -> Iterator[list[str]]:
    """A row of the table for each size. The two take turns, and the first round warms them up."""
    package = StoredModule(folder)
    script = peers.FILES / "onnx_convolutional.py"
    command = [
        str(peers.python(peers.environment("runtimes"))),
        str(script),
        model.name,
        model.task,
    ]
    with subprocess.Popen(
        command, env=peers.variables(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        assert peer.stdin is not None
        assert peer.stdout is not None
        for title, lengths in model.sizes.items():
            item, ours, theirs = model.item(lengths), [], []
            run = package.prepare([{"waveform" if model.task == "speech" else "image": item}])
            np.save(scratch / "item.npy", item.numpy())
            for _ in range(1 + _ROUNDS):
                print(scratch / "item.npy", file=peer.stdin, flush=True)
                theirs.append(float(peer.stdout.readline()))
                began = time.perf_counter()
                [logits] = run()
                ours.append(time.perf_counter() - began)
            expected = torch.from_numpy(np.load(scratch / "item.npy.logits.npy"))
            if (difference := relative_error(logits, expected)) > _MOST_DIFFERENCE:
                sys.exit(f"error: the two answers of {model.name} differ by {difference:.1e}")
            own, other = (1e3 * statistics.median(seconds[1:]) for seconds in (ours, theirs))
            yield [model.name, title, f"{own:.0f}", f"{other:.0f}", f"{other / own:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, metavar="DIR", help="keep the exports here for reuse"
    )
    arguments = parser.parse_args()
    rows = [["Model", "Input", "Lengthwise ms", "ONNX Runtime ms", "Speed-up"]]
    hardware = machine.describe("cpu")
    with tempfile.TemporaryDirectory(prefix="lengthwise-bench-") as scratch:
        folders = {m.name: (arguments.models or Path(scratch)) / Path(m.name).name for m in MODELS}
        try:
            for model, folder in zip(MODELS, folders.values(), strict=True):
                if not folder.exists():
                    flags = ["--no-resize"] if model.task == "image" else []
                    command = exporter_command(model.name, folder, *flags)
                    env = exporter_environment()
                    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
            torch.set_num_threads(1)
            with machine.one_core():
                for model in MODELS:
                    rows += measure(model, folders[model.name], Path(scratch))
        except (UnavailableError, subprocess.CalledProcessError) as error:
            sys.exit(f"error: {error}")
    print(f"On one of {hardware}.\n\n{format_table(rows)}")


if __name__ == "__main__":
    main()
