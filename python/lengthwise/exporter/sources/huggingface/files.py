"""The files of a model, whether it is a local folder or on the hub."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from lengthwise.exporter.errors import ExportError, HubUnreachableError, explained

# Settings, vocabularies and code.
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.metadata", "*.py")
# In order of preference. A repository often holds its weights in several formats.
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_NO_WEIGHTS = "is cached without its weights"


class ModelFiles:
    """Fetches the small files at once, and weights only when asked, all from one revision.

    Attributes:
        revision: The hub's commit, or None for a local folder.
    """

    def __init__(self, source: str, revision: str | None = None) -> None:
        self.source = source
        is_local = Path(source).is_dir()
        if not is_local and (Path(source).exists() or source.startswith((".", "/", "~"))):
            raise ExportError(f"{source} is not a folder. Name the folder that holds config.json.")
        if is_local and revision is not None:
            raise ExportError(f"{source} is a local folder, with no revisions. Drop --revision.")
        self.root = Path(source) if is_local else self._download(_SMALL_FILES, revision)
        self.revision = None if is_local else self.root.name
        for adapter in self.root.glob("**/adapter_config.json"):
            # A training run keeps its checkpoints in subfolders, which no loader reads.
            if adapter.parent in map(self.root.joinpath, self.subfolders()):
                raise ExportError(
                    f"{source} holds a LoRA or other PEFT adapter, which the export would leave "
                    "out. Merge it with peft's merge_and_unload(), save the result with its "
                    "tokenizer to a new folder, and export that."
                )

    def has(self, *path: str) -> bool:
        return self.root.joinpath(*path).is_file()

    def read_json(self, *path: str) -> Any:
        name = PurePosixPath(*path)
        with explained(f"cannot read {name} of {self.source}", "Save or download the model again."):
            return json.loads((self.root / name).read_text(encoding="utf-8"))

    def read_settings(self, *path: str) -> dict[str, Any]:
        """A JSON object from a file that a model need not have."""
        settings = self.read_json(*path) if self.has(*path) else {}
        if not isinstance(settings, dict):
            raise ExportError(f"{PurePosixPath(*path)} of {self.source} must hold a JSON object.")
        return settings

    def stages(self) -> list[tuple[str, str]]:
        """The class's name and the subfolder of each module that sentence-transformers saved."""
        with explained(f"modules.json of {self.source} is malformed", "Save the model again."):
            entries = self.read_json("modules.json") if self.has("modules.json") else []
            return [(entry["type"].rpartition(".")[2], str(entry["path"])) for entry in entries]

    def subfolders(self) -> list[str]:
        return list(dict.fromkeys(["", *(subfolder for _, subfolder in self.stages())]))

    def fetch_weights(self) -> None:
        """Those of the model and of each of its stages. There must be some."""
        if any([self._fetch_weights_in(subfolder) for subfolder in self.subfolders()]):  # noqa: C419
            return
        if self.revision is not None and not self._hub_answers():
            raise self._unreachable(_NO_WEIGHTS)
        raise ExportError(
            f"{self.source} has no model.safetensors or pytorch_model.bin. Choose a model with "
            "PyTorch weights."
        )

    def _fetch_weights_in(self, subfolder: str) -> bool:
        for pattern in _WEIGHT_PATTERNS:
            if self.revision is not None:
                self._download((str(PurePosixPath(subfolder, pattern)),), self.revision)
            if any((self.root / subfolder).glob(pattern)):
                return True
        return False

    def _hub_answers(self) -> bool:
        try:
            huggingface_hub.model_info(self.source, revision=self.revision)
        except Exception:  # The hub's client lets its transport's own errors through.
            return False
        return True

    def _download(self, patterns: tuple[str, ...], revision: str | None) -> Path:
        """Returns the snapshot's folder in the hub's cache, which is named after its commit."""
        with explained(f"cannot download {self.source}", "Try again, or pass a local folder."):
            try:
                snapshot = huggingface_hub.snapshot_download(
                    self.source, allow_patterns=list(patterns), revision=revision
                )
            except hub_errors.GatedRepoError as error:
                raise ExportError(
                    f"'{self.source}' is gated. Accept its terms on its page on the hub, and set "
                    "HF_TOKEN to a token of that account."
                ) from error
            except hub_errors.RevisionNotFoundError as error:
                raise ExportError(
                    f"'{self.source}' has no revision '{revision}'. Give --revision a branch, a "
                    "tag or a whole commit hash."
                ) from error
            except (hub_errors.HFValidationError, hub_errors.RepositoryNotFoundError) as error:
                raise ExportError(
                    f"'{self.source}' is neither a local folder nor a model that you can read on "
                    "the hub. Hub names look like sentence-transformers/all-MiniLM-L6-v2; a "
                    "private model needs HF_TOKEN."
                ) from error
            except hub_errors.LocalEntryNotFoundError as error:
                state = "is not wholly cached" if patterns is _SMALL_FILES else _NO_WEIGHTS
                raise self._unreachable(state) from error
        return Path(snapshot)

    def _unreachable(self, state: str) -> ExportError:
        return HubUnreachableError(
            f"'{self.source}' is not a local folder, {state}, and the hub did not serve it. "
            "Check the name, the network and HF_HUB_OFFLINE, or pass a local folder."
        )
