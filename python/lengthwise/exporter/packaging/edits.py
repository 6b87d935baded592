"""Carries what a user has changed in model.yaml over to a new export of the same folder."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from lengthwise.exporter.annotation import Annotation, format_yaml
from lengthwise.exporter.packaging import folder
from lengthwise.exporter.packaging.graph_file import exported_annotation
from lengthwise.exporter.packaging.saved_program import RECORD
from lengthwise.exporter.progress import note

# Such as ("batching", "max_wait"), or ("outputs", "logits", "labels").
KeyPath = tuple[str, ...]

_OF_THE_FILES = (("format",), ("module",))
_BY_NAME = ("inputs", "outputs")
# Only an edit can have put these there.
_NEVER_EXPORTED = {
    ("aliases",),
    ("check", "on_mismatch"),
    *(
        ("batching", key)
        for key in (
            "grouper",
            "thresholds",
            "min_rows",
            "max_wait",
            "max_queue",
            "max_request_rows",
        )
    ),
}


def with_edits(
    annotation: Annotation, modules: Sequence[str], old_home: Path, staging: Path
) -> str:
    """The text of the new model.yaml. An edit is kept unless the export has changed that key too.

    If the old file was edited at all, it is copied to `staging`, for its comments.
    """
    old_file, keys = old_home / folder.ANNOTATION_FILE, annotation.keys(modules)
    fresh = format_yaml(keys, annotation.remarks)
    if not old_file.is_file():
        return fresh
    old_bytes, exported = old_file.read_bytes(), _last_exported(old_home)
    if old_bytes in (fresh.encode(), (exported or fresh).encode()):
        return fresh
    (staging / folder.PREVIOUS_ANNOTATION_FILE).write_bytes(old_bytes)
    old, new = _values(old_bytes), _values(fresh)
    base = (
        _values(exported)
        if exported
        else {p: v for p, v in old.items() if p[:2] not in _NEVER_EXPORTED}
    )
    edited = [p for p in old | base if old and old.get(p) != base.get(p) and p not in _OF_THE_FILES]
    kept = [p for p in edited if base.get(p) == new.get(p) and _set(keys, p, old.get(p))]
    lost = [p for p in edited if p not in kept and old.get(p) != new.get(p)]
    note(
        f"{folder.ANNOTATION_FILE} was written anew, and the old one is now "
        f"{folder.PREVIOUS_ANNOTATION_FILE}.{_listed('Your edits are kept in', kept)}"
        f"{_listed('The export has replaced your edits in', lost)}"
    )
    return format_yaml(keys, annotation.remarks)


def _last_exported(home: Path) -> str | None:
    """model.yaml as the export wrote it, if the folder still has its graph or its program."""
    unreadable = OSError, zipfile.BadZipFile, StopIteration, KeyError, TypeError, ValueError
    with suppress(*unreadable):
        files = folder.PACKAGE_FILE, folder.GRAPH_FILE
        return exported_annotation(home).to_yaml(*(x for x in files if (home / x).exists()))
    with suppress(*unreadable), zipfile.ZipFile(home / folder.PROGRAM_FILE) as archive:
        record = archive.read(next(name for name in archive.namelist() if name.endswith(RECORD)))
        return Annotation.from_dict(json.loads(record)["annotation"]).to_yaml(folder.PACKAGE_FILE)
    return None


def _values(text: str | bytes) -> dict[KeyPath, Any]:
    """None at all of a file that is not YAML."""
    with suppress(yaml.YAMLError):
        return dict(_leaves(yaml.safe_load(text), ()))
    return {}


def _leaves(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if len(path) == 1 and path[0] in _BY_NAME and isinstance(value, list):
        value = {entry.get("name"): entry for entry in value if isinstance(entry, Mapping)}
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves(part, (*path, str(key)))
    elif path:
        yield path, value


def _set(keys: dict[str, Any], path: KeyPath, value: Any) -> bool:
    """None removes the key. False if the new model has no such tensor or length."""
    *steps, last = path
    place = keys
    if len(steps) > 1 and steps[0] in (*_BY_NAME, "lengths"):
        entries = keys.get(steps[0], {})
        entries = {x["name"]: x for x in entries} if isinstance(entries, list) else entries
        if steps[1] not in entries or last == "name":
            return False
        place, steps = entries[steps[1]], steps[2:]
    for step in steps:
        place = place.setdefault(step, {})
    if value is None:
        place.pop(last, None)
    else:
        place[last] = value
    return True


def _listed(words: str, paths: list[KeyPath]) -> str:
    return f" {words} {', '.join(map('.'.join, paths))}." if paths else ""
