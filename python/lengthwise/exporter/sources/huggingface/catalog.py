"""The tasks that `lengthwise-export` knows. Importing this module does not import PyTorch."""

from typing import TYPE_CHECKING

from lengthwise.exporter.errors import ExportError

if TYPE_CHECKING:
    from lengthwise.exporter.sources.huggingface.files import ModelFiles

EMBEDDING = "embedding"

_SENTENCE = '"The ferry waits for the last bus."'
_PAIR = f'"What does the ferry wait for?", {_SENTENCE}'


def _tokenized(text: str, after: str = "") -> tuple[str, str]:
    call = f"AutoTokenizer.from_pretrained({{source!r}})({text}{{options}})"
    return "from transformers import AutoTokenizer", f"item = {call}{after}"


# For each task: an import, and a line that makes one item to send.
TASKS = {
    EMBEDDING: _tokenized(_SENTENCE),
    "reranking": _tokenized(_PAIR),
    "classification": _tokenized(_SENTENCE),
    "tagging": _tokenized(_SENTENCE),
    "question-answering": _tokenized(_PAIR),
    "next-token": _tokenized('"The ferry waits for the"', '["input_ids"]'),
    "speech": ("import soundfile", 'item, rate = soundfile.read("speech.wav")'),
    "image-classification": ("from PIL import Image", 'item = Image.open("a.jpg").convert("RGB")'),
}

PAIR_TASKS = ("reranking", "question-answering")
TEXT_TASKS = (EMBEDDING, "classification", "tagging", "next-token", *PAIR_TASKS)

# By how the class that a model was saved from ends.
_ARCHITECTURES = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "tagging",
    "ForQuestionAnswering": "question-answering",
    "ForCausalLM": "next-token",
    "LMHeadModel": "next-token",
    "ForCTC": "speech",
    "ForImageClassification": "image-classification",
}


def detect_task(files: "ModelFiles") -> str:
    if files.has("modules.json") and "Pooling" in str(files.read_json("modules.json")):
        return EMBEDDING
    config = files.read_settings("config.json")
    if not config:
        raise ExportError(
            f"{files.source} has no config.json. Name a model that transformers saved."
        )
    saved = str(next(iter(config.get("architectures") or ()), "model of no stated class"))
    task = next((task for end, task in _ARCHITECTURES.items() if saved.endswith(end)), None)
    if task is None:
        raise ExportError(
            f"{files.source} is a {saved}, which does not say what it is for. Pass --task with one "
            f"of {', '.join(TASKS)}, or export it from Python with lengthwise.export."
        )
    return (
        "reranking" if task == "classification" and len(config.get("id2label", ())) == 1 else task
    )
