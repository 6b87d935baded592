"""Each model as its own library runs it, on one input. Shares no code with the exporter."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from zoo.items import SAMPLE_RATE, Item
from zoo.models import Model

_LOADERS = {
    "reranking": transformers.AutoModelForSequenceClassification,
    "classification": transformers.AutoModelForSequenceClassification,
    "tagging": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
}


def load_original(model: Model) -> Callable[[Item], Item]:
    makers = {
        "embedding": _embedder,
        "next-token": _next_token,
        "speech": _listener,
        "image-classification": _viewer,
    }
    forward = makers.get(model.task, _text_model)(model)

    @torch.inference_mode()
    def run(item: Item) -> Item:
        return {name: output[0].numpy() for name, output in forward(item).items()}

    return run


def transcriber(model: Model) -> Callable[[Item], str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.source)
    return lambda outputs: str(tokenizer.decode(outputs["logits"].argmax(-1).tolist()))


def _batch_of_one(item: Item) -> dict[str, torch.Tensor]:
    tensors = {name: torch.from_numpy(values)[None] for name, values in item.items()}
    return {**tensors, "attention_mask": torch.ones_like(tensors["input_ids"])}


def _embedder(model: Model) -> Callable[[Item], Any]:
    library = SentenceTransformer(model.source, device="cpu").eval()
    return lambda item: {"embedding": library(_batch_of_one(item))["sentence_embedding"]}


def _text_model(model: Model) -> Callable[[Item], Any]:
    loader: Any = _LOADERS[model.task]
    network = loader.from_pretrained(model.source)
    return lambda item: network(**_batch_of_one(item))


def _next_token(model: Model) -> Callable[[Item], Any]:
    network = transformers.AutoModelForCausalLM.from_pretrained(model.source)
    return lambda item: {"logits": network(**_batch_of_one(item), logits_to_keep=1).logits[:, -1]}


def _listener(model: Model) -> Callable[[Item], Any]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model.source)
    network = transformers.AutoModelForCTC.from_pretrained(model.source)
    options = {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt"}
    return lambda item: network(**extractor(item["waveform"], **options))


def _viewer(model: Model) -> Callable[[Item], Any]:
    """Scales as the model's image processor does, without its resizing."""
    settings = huggingface_hub.hf_hub_download(model.source, "preprocessor_config.json")
    scaling = json.loads(Path(settings).read_text())
    network = transformers.AutoModelForImageClassification.from_pretrained(model.source)

    def forward(item: Item) -> Any:
        pixels = (item["image"] / 255 - np.array(scaling["image_mean"])) / scaling["image_std"]
        return network(torch.from_numpy(pixels).float().permute(2, 0, 1)[None])

    return forward
