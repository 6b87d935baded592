"""The files of a model, whether it is a local folder or on the hub."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from lengthwise.exporter.errors import ExportError, HubUnreachableError, explained

# In order of preference. A repository often holds its weights in several formats.
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")


class ModelFiles:
    """Fetches the small JSON files at once, and weights only when asked."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._is_local = Path(source).is_dir()
        if not self._is_local and (Path(source).exists() or source.startswith((".", "/", "~"))):
            raise ExportError(f"{source} is not a folder. Name the folder that holds config.json.")
        self.root = Path(source) if self._is_local else self._download("*.json")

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

    def fetch_weights(self, subfolder: str) -> list[Path]:
        """The weight files in `subfolder`, now on this machine. There is at least one."""
        for pattern in _WEIGHT_PATTERNS:
            if not self._is_local:
                self._download(str(PurePosixPath(subfolder, pattern)), revision=self.root.name)
            if found := sorted((self.root / subfolder).glob(pattern)):
                return found
        raise ExportError(
            f"{PurePosixPath(self.source, subfolder)} has no model.safetensors or "
            "pytorch_model.bin. Choose a model with PyTorch weights."
        )

    def _download(self, pattern: str, revision: str | None = None) -> Path:
        """Returns the snapshot's folder in the hub's cache, which is named after its revision."""
        with explained(f"cannot download {self.source}", "Try again, or pass a local folder."):
            try:
                snapshot = huggingface_hub.snapshot_download(
                    self.source, allow_patterns=pattern, revision=revision
                )
            except (hub_errors.HFValidationError, hub_errors.RepositoryNotFoundError) as error:
                raise self._not_found() from error
            except hub_errors.LocalEntryNotFoundError as error:
                raise self._unreachable() from error
        return Path(snapshot)

    def _not_found(self) -> ExportError:
        return ExportError(
            f"'{self.source}' is neither a local folder nor a model that you can read on the hub. "
            "Hub names look like sentence-transformers/all-MiniLM-L6-v2; a private model needs "
            "HF_TOKEN."
        )

    def _unreachable(self) -> ExportError:
        return HubUnreachableError(
            f"'{self.source}' is not a local folder, is not cached, and the hub did not serve it. "
            "Check the name, the network and HF_HUB_OFFLINE, or pass a local folder."
        )
