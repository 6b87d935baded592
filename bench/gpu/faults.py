"""What can go wrong on a GPU, each provoked in a real server with a small packed model."""

import argparse
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

import lengthwise
from comparison.served.ours import write_variant
from comparison.subject import exports_in, home_of
from gpu.embedders import require_export
from gpu.serving import on_gpu, require_right
from harness.load import worst_error
from harness.server import Server

DTYPE = "bfloat16"
WORDS, HEADS, WIDTH, LONGEST = 100, 2, 64, 512
# A full batch then needs 1 GiB, and the longest row 16 MiB.
HIDDEN = 16384
MEMORY_LIMIT = 384 << 20
RELOADS = 40
# A grid of one count of rows and eight totals, whose largest graph holds about 32 MiB.
SMALL_GRID, SMALL_GRAPHS = {"max_rows": 8, "max_elements": LONGEST}, 8
# One cuBLAS workspace. A leak of a thirtieth of that at each load would show.
MOST_GROWTH = 32 << 20

Item = Mapping[str, Tensor]


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(WORDS, WIDTH)
        self.projections = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.feed = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))

    def forward(self, ids: Tensor, features: Tensor) -> Tensor:
        x = self.words(ids) + features
        query, key, value = (
            layer(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for layer in self.projections
        )
        x = x + functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(
            2
        )
        mean: Tensor = (x + self.feed(x)).mean(1)
        return mean


def items(lengths: Sequence[int]) -> list[Item]:
    torch.manual_seed(0)
    return [{"ids": torch.randint(WORDS, (n,)), "features": torch.randn(n, WIDTH)} for n in lengths]


def exported() -> Path:
    return exports_in(home_of("faults", "cuda")) / "encoder"


def export(_: Path) -> None:
    if not exported().exists():
        lengthwise.export(
            Encoder(),
            exported(),
            inputs={"ids": "(b, l_t)", "features": f"(b, l_t, {WIDTH})"},
            example=items([40])[0],
            lengths={"l_t": {"max": LONGEST}},
            outputs=["mean"],
            device="cuda",
            dtype=DTYPE,
            layout="packed",
        )


def variant(folder: Path, **batching: object) -> Path:
    require_export(exported())
    write_variant(exported(), batching, folder)
    return folder


def answers(server: Server, sent: Sequence[Item], model: str | None = None) -> np.ndarray:
    with lengthwise.Client(server.address, model=model, timeout=60) as client:
        return np.stack([reply["mean"] for reply in client.map(sent, concurrency=len(sent))])


@torch.inference_mode()
def error_of(actual: np.ndarray, sent: Sequence[Item]) -> float:
    encoder = Encoder().cuda()
    alone = [encoder(**{name: x[None].cuda() for name, x in item.items()}) for item in sent]
    return worst_error(actual, torch.cat(alone).cpu())


def nan(scratch: Path) -> None:
    """Beside it in a batch, and in the next batch, whose spare cells held it."""
    sent, later = items([30, 5, 200, 17]), items([3, 9, 1, 70])
    sent[2]["features"].fill_(torch.nan)
    with on_gpu(variant(scratch / "nan", grouper="fifo", max_rows=4, max_wait="10s")) as server:
        first, second = answers(server, sent), answers(server, later)
    others = [0, 1, 3]
    error = max(error_of(first[others], [sent[i] for i in others]), error_of(second, later))
    print(f"The worst error of the other rows is {error:.1e}.")
    require_right(error, DTYPE)
    if not np.isnan(first[2]).all():
        sys.exit("error: the row with the NaN has numbers for its answer")


def memory(scratch: Path) -> None:
    sent = items([LONGEST] * 128)
    share = MEMORY_LIMIT / torch.cuda.get_device_properties().total_memory
    limit = {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{share:.6f}"}
    with on_gpu(variant(scratch / "memory", grouper="fifo", max_wait="1s"), **limit) as server:
        before = server.metrics().sum("lengthwise_batch_limit_elements")
        actual = answers(server, sent)
        after = server.metrics().sum("lengthwise_batch_limit_elements")
    print(f"Every request was answered. The batch limit went from {before:,.0f} to {after:,.0f}.")
    if after >= before:
        sys.exit("error: the server did not see that it had run out of memory")
    require_right(error_of(actual, sent), DTYPE)


def reloads(scratch: Path) -> None:
    sent, used, error = items([1, 40, 300]), [], 0.0
    annotation = variant(scratch / "changing", **SMALL_GRID) / "model.yaml"
    variant(scratch / "steady", **SMALL_GRID)
    with on_gpu(scratch) as server:
        for count in range(1, RELOADS + 1):
            annotation.write_text(f"{annotation.read_text()}\n")
            server.process.send_signal(signal.SIGHUP)
            server.wait_for_log(rf"(?s)\A(?>.*?\breloaded\b){{{count}}}", seconds=60)
            for model in ("steady", "changing"):
                error = max(error, error_of(answers(server, sent, model), sent))
                graphs = server.metrics().sum("lengthwise_captured_graphs", model=model)
                if graphs != SMALL_GRAPHS:
                    sys.exit(f"error: after {count} reloads, {model} has {graphs:.0f} graphs")
            free, total = torch.cuda.mem_get_info()
            used.append(total - free)
    growth = min(used[-5:]) - min(used[5:10])
    print(f"Each load captured {SMALL_GRAPHS} graphs.")
    print(f"The worst error is {error:.1e}. The GPU's memory grew by {growth / 2**20:.0f} MiB.")
    if growth > MOST_GROWTH:
        sys.exit("error: reloading leaks the GPU's memory")
    require_right(error, DTYPE)


def lost(scratch: Path) -> None:
    """An index out of bounds fails an assertion on the GPU, after which it runs nothing."""
    file = variant(scratch / "lost") / "model.yaml"
    annotation = yaml.safe_load(file.read_text())
    next(x for x in annotation["inputs"] if x["name"] == "ids")["range"] = "any"
    file.write_text(yaml.safe_dump(annotation, sort_keys=False))
    [item] = items([9])
    item["ids"].fill_(WORDS + 1)
    with on_gpu(file.parent) as server:
        with lengthwise.Client(server.address, timeout=60, retries=0) as client:
            [outcome] = client.map([item], return_errors=True)
        if not isinstance(outcome, lengthwise.InferenceError):
            sys.exit("error: the GPU answered for an index out of bounds")
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(30)
        status = server.process.returncode
    print(f"The caller got {outcome.code}, and the server's exit status is {status}.")
    if (outcome.code, status) != ("UNAVAILABLE", 1):
        sys.exit("error: those should be UNAVAILABLE and 1")


def main() -> None:
    trials: list[Callable[[Path], None]] = [export, nan, memory, reloads, lost]
    by_name = {trial.__name__: trial for trial in trials}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=by_name)
    with tempfile.TemporaryDirectory() as scratch:
        by_name[parser.parse_args().trial](Path(scratch))


if __name__ == "__main__":
    main()
