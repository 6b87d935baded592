"""The layers that sentence-transformers may put after pooling. Each maps [b, n] to [b, m]."""

from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.sources.huggingface.files import ModelFiles


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


class Dense(nn.Module):
    """Attributes are named as in the saved weights. Takes and returns float32 at any precision."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        sizes = (settings["in_features"], settings["out_features"])
        self.linear = nn.Linear(*sizes, bias=settings.get("bias", True))
        self.activation_function = _activation(settings.get("activation_function", "torch.nn.Tanh"))
        self.residual: nn.Module | None = None
        if settings.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors.to(self.linear.weight.dtype)
        result: Tensor = self.activation_function(self.linear(vectors))
        if self.residual is not None:
            result = result + self.residual(vectors)
        return result.float()


def load_dense(files: ModelFiles, subfolder: str, width: int) -> Dense:
    """`width` is that of the vectors that will reach the layer."""
    path = files.fetch_weights(subfolder)[0]
    with explained(f"cannot load {subfolder} of {files.source}", "Save the model again."):
        dense = Dense(files.read_json(subfolder, "config.json"))
        if path.suffix == ".safetensors":
            dense.load_state_dict(safetensors.torch.load_file(path))
        else:
            dense.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    if dense.linear.in_features != width:
        raise ExportError(
            f"{subfolder} of {files.source} takes vectors of {dense.linear.in_features}, but the "
            f"module before it gives {width}. Correct the model and save it again."
        )
    return dense


def _activation(class_path: str) -> nn.Module:
    # The path comes from a downloaded file, so it is looked up and never imported.
    found = getattr(nn, class_path.rpartition(".")[2], None)
    is_layer = isinstance(found, type) and issubclass(found, nn.Module)
    if found is None or not is_layer or not class_path.startswith("torch.nn."):
        raise ExportError(
            f"the activation '{class_path}' of a Dense module is not supported. "
            "Use a class from torch.nn, such as Tanh, GELU or Identity."
        )
    activation: nn.Module = found()
    return activation
