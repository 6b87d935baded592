"""Each model as its own library runs it, on one input. Shares no code with the exporter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from zoo.items import SAMPLE_RATE, Item
from zoo.models import Model

_LOADERS = {
    "reranking": transformers.AutoModelForSequenceClassification,
    "classification": transformers.AutoModelForSequenceClassification,
    "tagging": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
}


def load_original(
    model: Model, speech_dtype: torch.dtype = torch.float32
) -> Callable[[Item], Item]:
    makers: dict[str, Callable[[Model], Callable[[Item], Any]]] = {
        "embedding": _embedder,
        "next-token": _next_token,
        "speech": partial(_speech_model, dtype=speech_dtype),
        "speech-encoding": _speech_encoder,
        "image-classification": _image_model,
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
    """The library gives a plain encoder mean pooling."""
    library = SentenceTransformer(model.source, device="cpu").eval()
    return lambda item: {"embedding": library(_batch_of_one(item))["sentence_embedding"]}


def _text_model(model: Model) -> Callable[[Item], Any]:
    loader: Any = _LOADERS[model.task]
    network = loader.from_pretrained(model.source)
    return lambda item: network(**_batch_of_one(item))


def _next_token(model: Model) -> Callable[[Item], Any]:
    network = transformers.AutoModelForCausalLM.from_pretrained(model.source)
    return lambda item: {"logits": network(**_batch_of_one(item), logits_to_keep=1).logits[:, -1]}


def _speech_model(model: Model, dtype: torch.dtype) -> Callable[[Item], Any]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model.source)
    network = transformers.AutoModelForCTC.from_pretrained(model.source, dtype=dtype)
    options = {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt"}
    return lambda item: network(**extractor(item["waveform"], **options).to(dtype))


def _speech_encoder(model: Model) -> Callable[[Item], Any]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model.source)
    network = transformers.AutoModel.from_pretrained(model.source).get_encoder()
    options = {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt"}
    return lambda item: {"hidden_states": network(**extractor(item["waveform"], **options))[0]}


def _image_model(model: Model) -> Callable[[Item], Any]:
    processor = AutoImageProcessor.from_pretrained(model.source)
    network = transformers.AutoModelForImageClassification.from_pretrained(model.source)
    return lambda item: network(**processor(item["image"], do_resize=False, return_tensors="pt"))
