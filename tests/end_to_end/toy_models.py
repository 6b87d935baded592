"""Models that several test modules serve, and their right answers."""

import io
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from serving import PATIENCE, Pending, Served, assert_close, write_model
from torch import Tensor

SUMS = """
format: 1
inputs:
  - {name: x, dtype: float32, shape: [b, l_t]}
  - {name: mask, dtype: int64, shape: [b, l_t], derive: mask}
outputs:
  - {name: sums, dtype: float32, shape: [b, l_t]}
  - {name: mean, dtype: float32, shape: [b]}
lengths:
  l_t: {max: 32}
"""

# Values that the load-time check never draws.
HOLD = 1000.0
POISON = 2000.0


def sums(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Mixes positions, and throws on POISON."""
    if bool((x == 2000.0).any()):
        raise ValueError("this value is poison")
    return (x * mask).cumsum(1), (x * mask).sum(1) / mask.sum(1)


def floats(*values) -> np.ndarray:
    return np.array(values, np.float32)


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_sums(outputs: dict[str, np.ndarray], x: np.ndarray) -> None:
    assert_close(outputs["sums"], x.cumsum(-1))
    assert_close(outputs["mean"], x.mean(-1))


class NeverLoads(torch.nn.Module):
    """Blocks on a named pipe that nobody reads."""

    def __init__(self, pipe: str) -> None:
        super().__init__()
        self.pipe = pipe

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        torch.save(x, self.pipe)
        return sums(x, mask)


class _GatedSums(torch.nn.Module):
    def __init__(self, entrance: Path, way_out: Path) -> None:
        super().__init__()
        self.entrance = str(entrance)
        self.way_out = str(way_out)
        self.hold = HOLD

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if bool((x == self.hold).any()):
            torch.save(x, self.entrance)
            torch.save(x, self.way_out)
        return sums(x, mask)


class Gate:
    """Writes a `sums` model that stops in any batch holding HOLD, until the test lets it go on.

    The model writes to two named pipes, and each write blocks until the test reads it.
    """

    def __init__(self, folder: Path, more_annotation: str = "") -> None:
        self._model = folder.name
        self._entrance, self._way_out = folder / "entrance", folder / "way_out"
        write_model(folder, _GatedSums(self._entrance, self._way_out), SUMS + more_annotation)
        os.mkfifo(self._entrance)
        os.mkfifo(self._way_out)

    def wait(self) -> np.ndarray:
        """Returns the batch once the model has stopped in one."""
        return torch.load(io.BytesIO(_read_pipe(self._entrance))).numpy()

    def release(self) -> None:
        _read_pipe(self._way_out)

    @contextmanager
    def closed(self, server: Served) -> Iterator[Pending]:
        """Keeps the model busy with a request of its own for the length of the block."""
        call = server.send(self._model, {"x": floats(HOLD)})
        self.wait()
        try:
            yield call
        finally:
            self.release()


def _read_pipe(path: Path) -> bytes:
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert select.select([pipe], [], [], PATIENCE)[0], "the model never reached its gate"
        os.set_blocking(pipe.fileno(), True)
        return pipe.read()
