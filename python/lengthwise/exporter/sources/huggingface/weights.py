"""Loads models through their libraries, and refuses one that is not what was saved.

transformers fills missing weights with random numbers and drops those that it has no place for.
Either would serve other answers than the model was trained to give, without a sign.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import transformers

from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.sources.huggingface.tokenizer_choice import tokenizers_as_chosen

# Weights that a model may lack: a bare encoder's pooler, and one that only training reads.
_UNREAD = re.compile(r"^pooler\.|(^|\.)masked_spec_embed$")
# Older versions saved these, although they are computed and never trained.
_COMPUTED = re.compile(r"\.(position_ids|token_type_ids|inv_freq|masked_bias|attn\.bias)$")


def load_pretrained(loader: Any, source: Source) -> Any:
    """`loader` is one of the classes of transformers. The model is in float32."""
    with loading(source):
        return loader.from_pretrained(
            source.files.root, dtype=torch.float32, trust_remote_code=source.trust_remote_code
        )


@contextmanager
def loading(source: Source) -> Iterator[None]:
    """Checks the weights of every transformers model that is loaded inside the block."""
    require_choice_of_code(source)
    source.files.fetch_weights()
    load = transformers.PreTrainedModel.from_pretrained.__func__  # type: ignore[attr-defined]

    def checked(kind: type, *given: Any, **named: Any) -> Any:
        model, report = load(kind, *given, **{**named, "output_loading_info": True})
        _require_whole(model, report, source.files.source)
        model.config.use_cache = False
        return model

    problem = f"cannot load {source.files.source} for {source.task}"
    with (
        explained(problem, "Check --task, or save or download the model again."),
        mock.patch.object(transformers.PreTrainedModel, "from_pretrained", classmethod(checked)),
        tokenizers_as_chosen(source),
    ):
        yield


def require_choice_of_code(source: Source) -> None:
    """Where transformers knows the model's type, it would run its own class without a word."""
    files = source.files
    has_code = any(
        files.read_settings(at, name).get("auto_map")
        for at in files.subfolders()
        for name in ("config.json", "tokenizer_config.json", "preprocessor_config.json")
    )
    is_known = files.read_settings("config.json").get("model_type") in transformers.CONFIG_MAPPING
    if not has_code or source.trust_remote_code or (source.ignore_remote_code and is_known):
        return
    other = " For transformers' own classes, which may differ, pass --ignore-remote-code."
    raise ExportError(
        f"{files.source} comes with code of its own, which the export would have to run. If "
        f"you trust it, pass --trust-remote-code, best with --revision.{other if is_known else ''}"
    )


def _require_whole(model: Any, report: Any, name: str) -> None:
    if missing := sorted(key for key in report["missing_keys"] if not _UNREAD.search(key)):
        raise ExportError(
            f"{name} lacks {len(missing)} weights that its config.json calls for, such as "
            f"{missing[0]}. Save or download the model again, or check --task."
        )
    parts = dict(model.base_model.named_children())
    prefix = f"{model.base_model_prefix}."
    # Anything else belongs to a head, or to a decoder, that this task does not need.
    unused = sorted(
        key
        for key in report["unexpected_keys"]
        if key.removeprefix(prefix).partition(".")[0] in parts and not _COMPUTED.search(key)
    )
    if unused:
        raise ExportError(
            f"{name} has {len(unused)} weights that transformers {transformers.__version__} does "
            f"not use, such as {unused[0]}, so it would not answer as it was trained to. If it "
            "comes with code of its own, pass --trust-remote-code. Otherwise its config.json asks "
            "for something that this version of transformers has dropped."
        )
