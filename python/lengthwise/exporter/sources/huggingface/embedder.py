"""A sentence-transformers model as one module, built from its modules.json."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from lengthwise.exporter.annotation import BATCH, Annotation, Output
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.sources.huggingface.encoder import TOKENS, Encoder, load_encoder
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.head import Normalize, load_dense
from lengthwise.exporter.sources.huggingface.pooling import REDUCTIONS, pool

# Older models have one flag per pooling mode. Their results are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_HEAD_KINDS = {"Dense", "Normalize", "Dropout"}
_POOLED = "sentence_embedding"
_ENCODER_SETTINGS = "sentence_bert_config.json"
_MODEL_SETTINGS = "config_sentence_transformers.json"


class Embedder(nn.Module):
    """Token ids [b, l] -> float32 [b, width]. Rows are padded at the end, and none is empty."""

    def __init__(self, encoder: nn.Module, modes: Sequence[str], head: nn.Module, width: int):
        super().__init__()
        self.encoder = encoder
        self.modes = modes
        self.head = head
        self.width = width

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **types)[0]
        vectors: Tensor = self.head(pool(self.modes, tokens, attention_mask))
        return vectors[:, : self.width].contiguous()


@dataclass(frozen=True)
class _Stage:
    """One entry of modules.json."""

    kind: str
    subfolder: str


def load_embedder(files: ModelFiles) -> tuple[Embedder, Annotation]:
    """The module, in float32 on the CPU and in evaluation mode, and its annotation."""
    transformer, pooling, *rest = _read_stages(files)
    _require_token_vectors(files, transformer.subfolder)
    modes = _read_pooling_modes(files, pooling.subfolder)
    encoder = load_encoder(files, transformer.subfolder)
    head, width = _load_head(files, rest, encoder.width * len(modes))
    width = min(width, files.read_settings(_MODEL_SETTINGS).get("truncate_dim") or width)
    annotation = Annotation(
        inputs=encoder.inputs,
        outputs=(Output("embedding", "float32", (BATCH, width)),),
        lengths={TOKENS: encoder.length},
        remarks=_remarks(files, transformer.subfolder, encoder),
    )
    return Embedder(encoder.model, modes, head, width).eval(), annotation


def _read_stages(files: ModelFiles) -> list[_Stage]:
    if not files.has("modules.json"):
        raise ExportError(
            f"{files.source} has no modules.json to say how tokens become an embedding. Choose a "
            "sentence-transformers model, or save this one with SentenceTransformer(...).save()."
        )
    with explained(f"modules.json of {files.source} is malformed", "Save the model again."):
        entries = files.read_json("modules.json")
        stages = [_Stage(_kind(entry["type"]), entry["path"]) for entry in entries]
    kinds = [stage.kind for stage in stages]
    if kinds[:2] != ["Transformer", "Pooling"] or not _HEAD_KINDS.issuperset(kinds[2:]):
        raise ExportError(
            f"{files.source} has the modules [{', '.join(kinds)}]. Choose a model with "
            "Transformer, then Pooling, then any of Dense, Normalize and Dropout."
        )
    return stages


def _kind(class_path: str) -> str:
    """The library moves its classes between releases. Another package's class keeps its path."""
    is_standard = class_path.startswith("sentence_transformers.")
    return class_path.rpartition(".")[2] if is_standard else class_path


def _require_token_vectors(files: ModelFiles, subfolder: str) -> None:
    task = files.read_settings(subfolder, _ENCODER_SETTINGS).get("transformer_task")
    if task not in (None, "feature-extraction"):
        raise ExportError(
            f"{files.source} runs its transformer for '{task}'. Choose an embedding model, "
            "whose task is feature-extraction."
        )


def _read_pooling_modes(files: ModelFiles, subfolder: str) -> list[str]:
    if not files.has(subfolder, "config.json"):
        raise ExportError(f"{files.source} lacks {subfolder}/config.json. Copy the whole model.")
    settings = files.read_settings(subfolder, "config.json")
    if not settings.get("include_prompt", True):
        raise ExportError(
            f"{files.source} leaves its prompt out of the pooling, and token ids do not show where "
            f"a prompt ends. If you use none, set include_prompt in {subfolder}/config.json."
        )
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = named if isinstance(named, list) else [named]
    if unknown := [mode for mode in modes if str(mode) not in REDUCTIONS]:
        raise ExportError(
            f"{files.source} has the pooling mode '{unknown[0]}'. "
            f"Choose one of: {', '.join(REDUCTIONS)}."
        )
    return modes


def _load_head(files: ModelFiles, stages: Sequence[_Stage], width: int) -> tuple[nn.Module, int]:
    """The layers after pooling and the width that they end with. Dropout has no layer."""
    head = nn.Sequential()
    for stage in stages:
        settings = files.read_settings(stage.subfolder, "config.json")
        for key in ("module_input_name", "module_output_name"):
            if (settings.get(key) or _POOLED) != _POOLED:
                raise ExportError(
                    f"{stage.subfolder} of {files.source} works on '{settings[key]}'. Choose a "
                    f"model whose modules after Pooling all work on '{_POOLED}'."
                )
        if stage.kind == "Dense":
            dense = load_dense(files, stage.subfolder, width)
            head.append(dense)
            width = dense.linear.out_features
        elif stage.kind == "Normalize":
            head.append(Normalize())
    return head, width


def _remarks(files: ModelFiles, subfolder: str, encoder: Encoder) -> tuple[str, ...]:
    """What sentence-transformers does to text that callers, who send token ids, must do."""
    remarks = [f"Exported from {files.source}."]
    settings = files.read_settings(subfolder, _ENCODER_SETTINGS)
    tokenizer = files.read_settings(subfolder, "tokenizer_config.json")
    cut = settings.get("max_seq_length") or tokenizer.get("model_max_length")
    if isinstance(cut, int) and cut < encoder.length.max:
        remarks.append(
            f"The position table allows {encoder.length.max} tokens, but sentence-transformers "
            f"truncates at {cut}.\nTruncate there too to get its answers for longer texts."
        )
    if settings.get("do_lower_case"):
        remarks.append("sentence-transformers puts text in lower case before tokenizing it.")
    if prompt := files.read_settings(_MODEL_SETTINGS).get("default_prompt_name"):
        remarks.append(f"sentence-transformers puts its prompt '{prompt}' before every text.")
    return tuple(remarks)
