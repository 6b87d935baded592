"""The embedding model for Triton's Python backend. It runs in Triton's environment, not ours."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]
from numpy.typing import NDArray

# Token ids and mask [b, l] -> token vectors [b, l, width].
Encoder = Callable[[NDArray[np.int64], NDArray[np.int64]], Any]


class TritonPythonModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        parameters = json.loads(arguments["model_config"])["parameters"]
        weights, threads = (parameters[key]["string_value"] for key in ("weights", "threads"))
        load = _load_onnx if weights.endswith(".onnx") else _load_pytorch
        self._encode = load(weights, int(threads))

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        """Runs the requests, which the dynamic batcher chose for their equal shapes, together."""
        ids, masks = (
            [backend.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in ("input_ids", "attention_mask")
        )
        mask = np.concatenate(masks)
        tokens = self._encode(np.concatenate(ids), mask)
        # The sum has the direction of the mean.
        sums = np.einsum("bl,blw->bw", mask.astype(np.float32), tokens)
        embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        parts = np.split(embeddings, np.cumsum([len(rows) for rows in ids])[:-1])
        return [backend.InferenceResponse([backend.Tensor("embedding", part)]) for part in parts]


def _load_onnx(path: str, threads: int) -> Encoder:
    import onnxruntime  # type: ignore[import-not-found]

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda ids, mask: session.run(
        None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    )[0]


def _load_pytorch(folder: str, threads: int) -> Encoder:
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.AutoModel.from_pretrained(folder).eval()

    @torch.inference_mode()
    def encode(ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Any:
        return model(torch.from_numpy(ids), torch.from_numpy(mask))[0].numpy()

    return encode
