"""Which columns of a table a model takes, and which are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

ID = "id"


class TableError(ValueError):
    """The message names the cause and the fix."""


@dataclass(frozen=True)
class Wanted:
    """`inputs` says of each of the model's inputs whether it is required."""

    takes_text: bool
    inputs: Mapping[str, bool]
    keep: Sequence[str] = ()
    text: str | None = None
    pair: str | None = None

    def choose(self, header: Sequence[str], fix: str) -> "Choice":
        """Raises TableError unless the header has them. `fix` is the option for a text's column."""
        finder = _Finder(header)
        required = [name for name, is_required in self.inputs.items() if is_required]
        has_inputs = self.text is None and all(map(finder.has, required))
        if self.takes_text and not has_inputs:
            names = [self.text or "text"]
            if self.pair is not None or finder.has("text_pair"):
                names.append(self.pair or "text_pair")
            texts, tensors = finder.require(names, f"Name the text's column with {fix}."), {}
        else:
            names = [name for name in self.inputs if name in required or finder.has(name)]
            texts, tensors = {}, finder.require(names, "Name a column after each input.")
        kept = [*self.keep, *([ID] if finder.has(ID) and ID not in self.inputs else [])]
        return Choice(texts, tensors, finder.require(kept, "Keep only columns that it has."))


@dataclass(frozen=True)
class Choice:
    """Each has the places of some columns, by the names that they were asked for by."""

    texts: Mapping[str, int]
    tensors: Mapping[str, int]
    kept: Mapping[str, int]

    @property
    def places(self) -> dict[str, int]:
        return {**self.kept, **self.texts, **self.tensors}


class _Finder:
    """A heading may differ from a name in case and outer spaces, unless another is exact."""

    def __init__(self, header: Sequence[str]) -> None:
        self._header = header

    def has(self, name: str) -> bool:
        return bool(self._places(name))

    def require(self, names: Sequence[str], fix: str) -> dict[str, int]:
        found = {name: self._places(name) for name in names}
        for name, places in found.items():
            if len(places) > 1:
                raise TableError(f"has {len(places)} columns called {name!r}. Rename all but one.")
            if not places:
                shown = ", ".join(repr(heading[:40]) for heading in self._header[:20])
                raise TableError(f"has no column {name!r}, only {shown}. {fix}")
        return {name: places[0] for name, places in found.items()}

    def _places(self, name: str) -> list[int]:
        headings = list(enumerate(self._header))
        return [place for place, heading in headings if heading == name] or [
            place for place, heading in headings if heading.strip().casefold() == name.casefold()
        ]
