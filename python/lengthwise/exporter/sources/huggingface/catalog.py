"""The tasks that `lengthwise-export` knows. Importing this module does not import PyTorch."""

from typing import TYPE_CHECKING

from lengthwise.exporter.errors import ExportError

if TYPE_CHECKING:
    from lengthwise.exporter.sources.huggingface.files import ModelFiles

POOLINGS = ("mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens")

_SENTENCE = '"The ferry waits for the last bus."'
_PAIR = f'"What does the ferry wait for?", {_SENTENCE}'
_CLIP = (
    "import soundfile",
    'channels, rate = soundfile.read("speech.wav", always_2d=True)',
    "item = channels.mean(axis=1)",
)
_PICTURE = (
    "from PIL import Image, ImageOps",
    'item = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("RGB")',
)


def _tokenized(text: str, after: str = "") -> tuple[str, str]:
    call = f"AutoTokenizer.from_pretrained({{source!r}})({text}{{options}})"
    return "from transformers import AutoTokenizer", f"item = {call}{after}"


# For each task, lines of Python that make one item to send.
TASKS: dict[str, tuple[str, ...]] = {
    "embedding": _tokenized(_SENTENCE),
    "sparse-embedding": _tokenized(_SENTENCE),
    "token-embedding": _tokenized(_SENTENCE),
    "reranking": _tokenized(_PAIR),
    "classification": _tokenized(_SENTENCE),
    "tagging": _tokenized(_SENTENCE),
    "question-answering": _tokenized(_PAIR),
    "next-token": _tokenized('"The ferry waits for the"', '["input_ids"]'),
    "speech": _CLIP,
    "speech-encoding": _CLIP,
    "image-classification": _PICTURE,
    "image-embedding": _PICTURE,
}

PAIR_TASKS = ("reranking", "question-answering")
TEXT_TASKS = tuple(task for task, item in TASKS.items() if item not in (_CLIP, _PICTURE))

# By the `model_type` that sentence-transformers, or PyLate, saved.
_LIBRARY_TYPES = {
    "SparseEncoder": "sparse-embedding",
    "MultiVectorEncoder": "token-embedding",
    "ColBERT": "token-embedding",
    "CrossEncoder": "reranking",
}
# By how the class that a model was saved from ends.
_ARCHITECTURES = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "tagging",
    "ForQuestionAnswering": "question-answering",
    "ForCausalLM": "next-token",
    "LMHeadModel": "next-token",
    "ForCTC": "speech",
    "ForImageClassification": "image-classification",
    "HF_ColBERT": "token-embedding",
    "TextModelWithProjection": "embedding",
    "VisionModelWithProjection": "image-embedding",
}


def example_text(task: str) -> str:
    """A string or a pair of them, in Python."""
    return _PAIR if task in PAIR_TASKS else _SENTENCE


def detect_task(files: "ModelFiles", is_pooled: bool = False) -> str:
    if files.has("modules.json") or is_pooled:
        kind = files.read_settings("config_sentence_transformers.json").get("model_type")
        return _LIBRARY_TYPES.get(str(kind), "embedding")
    config = files.read_settings("config.json")
    if not config:
        raise ExportError(
            f"{files.source} has no config.json. Name a model that transformers saved."
        )
    if "pretrained_cfg" in config:  # timm saved it.
        return "image-classification" if config.get("num_classes") else "image-embedding"
    saved = saved_class(files) or "model of no stated class"
    task = next((task for end, task in _ARCHITECTURES.items() if saved.endswith(end)), None)
    if task is None:
        raise ExportError(
            f"{files.source} is a {saved}, which does not say what it is for. {_choices(files)}"
        )
    # sentence-transformers marks the cross-encoders that it has trained, whatever their loss.
    is_cross_encoder = config.keys() & {
        "sentence_transformers",
        "sbert_ce_default_activation_function",
    }
    ranks = is_cross_encoder or config.get("problem_type") != "regression"
    has_one_label = len(config.get("id2label", ())) == 1
    return "reranking" if task == "classification" and has_one_label and ranks else task


def has_towers(files: "ModelFiles") -> bool:
    """Whether it embeds text with a tower of its own, as CLIP does."""
    is_pair = files.read_settings("config.json").keys() >= {"text_config", "vision_config"}
    return is_pair or saved_class(files).endswith("TextModelWithProjection")


def sees_images(files: "ModelFiles") -> bool:
    """Whether images are all that it takes."""
    keys = files.read_settings("config.json").keys()
    return bool(keys & {"image_size", "num_channels"}) and not keys & {"vocab_size", "num_mel_bins"}


def saved_class(files: "ModelFiles") -> str:
    return str(next(iter(files.read_settings("config.json").get("architectures") or [""])))


def _choices(files: "ModelFiles") -> str:
    if has_towers(files):
        return "Pass --task embedding for its text tower, or --task image-embedding."
    if sees_images(files):
        return "Pass --task image-embedding."
    if "num_mel_bins" in files.read_settings("config.json"):
        return "Pass --task speech-encoding for its encoder: a request here is one forward pass."
    return (
        f"For embeddings pass --pooling. Otherwise pass --task with one of {', '.join(TASKS)}, or "
        "export it from Python with lengthwise.export."
    )
