"""What the Python examples share: serve a module, call it concurrently, compare the answers."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch
import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype

from harness.server import Server

Tensors = Mapping[str, torch.Tensor]


@contextmanager
def serve(module: torch.nn.Module | Path, model_yaml: Path) -> Iterator[Server]:
    """Serves a compiled package, or a module as TorchScript, under the name `example`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "example")
        folder.mkdir()
        shutil.copy(model_yaml, folder / "model.yaml")
        if isinstance(module, Path):
            shutil.copy(module, folder / "model.pt2")
        else:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                torch.jit.script(module).save(str(folder / "model.pt"))
        with Server(folder) as server:
            yield server


def call_all(server: Server, items: Sequence[Tensors]) -> list[Tensors]:
    """Sends each item as a request of its own, all at once."""

    def call(item: Tensors) -> Tensors:
        arrays = {name: tensor.numpy() for name, tensor in item.items()}
        inputs = [
            triton.InferInput(
                name, array.shape, np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array)
            for name, array in arrays.items()
        ]
        reply = client.infer("example", inputs)
        return {
            out.name: torch.tensor(reply.as_numpy(out.name)) for out in reply.get_response().outputs
        }

    with (
        triton.InferenceServerClient(server.address) as client,
        ThreadPoolExecutor(len(items)) as pool,
    ):
        replies = list(pool.map(call, items))
    metrics = server.metrics()
    batches = metrics.sum("lengthwise_batches_total")
    padding = metrics.sum("lengthwise_elements_total", kind="padding")
    print(
        f"{len(items)} requests ran in {batches:.0f} batches, with {padding:.0f} cells of padding"
    )
    return replies


def compare(name: str, served: torch.Tensor, alone: torch.Tensor) -> None:
    """Raises unless the server's answer is the one that the module gives alone."""
    torch.testing.assert_close(served, alone, rtol=1e-4, atol=1e-4)
    print(f"{name} {list(served.shape)} equals the module's answer alone")
