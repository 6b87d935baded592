"""A folder's model.yaml, changed in a few keys with the user's edits and comments as they were."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from lengthwise.exporter.errors import explained
from lengthwise.exporter.packaging.folder import ANNOTATION_FILE

_WIDEST = 1 << 30


class SettingsFile:
    def __init__(self, home: Path) -> None:
        self._yaml = YAML()
        self._yaml.preserve_quotes, self._yaml.width = True, _WIDEST
        self._yaml.indent(mapping=2, sequence=4, offset=2)
        problem = f"cannot read `module` from {home / ANNOTATION_FILE}"
        with explained(problem, "Name the module there, as in `module: graph.json`."):
            text = (home / ANNOTATION_FILE).read_text(encoding="utf-8-sig")
            self._keys = self._yaml.load(text)
            listed = self._keys["module"]
            self.modules: Sequence[str] = (
                [listed] if isinstance(listed, str) else list(map(str, listed))
            )

    def update_unedited(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        """Changes what differs between two exports' keys, unless the user has changed it too."""
        self._keys["format"] = new["format"]
        for section in ("batching", "check"):
            before, after = old.get(section, {}), new.get(section, {})
            own = self._keys.get(section) or CommentedMap()
            for key in [key for key in before | after if own.get(key) == before.get(key)]:
                if key in after:
                    own[key] = after[key]
                else:
                    del own[key]
            if own or section in self._keys:
                self._keys[section] = own

    def write(self, home: Path) -> None:
        listed = CommentedSeq(self.modules)
        listed.fa.set_flow_style()
        self._keys["module"] = listed if len(listed) > 1 else self.modules[0]
        self._yaml.dump(self._keys, home / ANNOTATION_FILE)
