"""Ways to cut a turn's requests into batches. None of them pads."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol, TypeVar

from comparison.contender import Request

Batches = Sequence[Sequence[Request]]
R = TypeVar("R", bound=Sized)


class Batching(Protocol):
    @property
    def title(self) -> str: ...

    def __call__(self, requests: Sequence[R], /) -> Sequence[Sequence[R]]: ...


@dataclass(frozen=True)
class OneByOne:
    title: str = "one by one"

    def __call__(self, requests: Sequence[R]) -> Sequence[Sequence[R]]:
        return [[ids] for ids in requests]


@dataclass(frozen=True)
class Sorted:
    """Joins equal lengths, in as few batches of up to `tokens` as it can, of even sizes."""

    tokens: int

    @property
    def title(self) -> str:
        return f"sorted, {self.tokens} tokens"

    def __call__(self, requests: Sequence[R]) -> Sequence[Sequence[R]]:
        batches = []
        for length, group in groupby(sorted(requests, key=len), key=len):
            equal = list(group)
            count = -(-len(equal) // max(1, self.tokens // length))
            batches += [equal[first::count] for first in range(count)]
        return batches


@dataclass(frozen=True)
class Packed:
    """Joins any lengths in order of arrival, up to `tokens`. A longer request runs alone."""

    tokens: int

    @property
    def title(self) -> str:
        return f"packed, {self.tokens} tokens"

    def __call__(self, requests: Sequence[R]) -> Sequence[Sequence[R]]:
        batches: list[list[R]] = []
        for ids in requests:
            if not batches or sum(map(len, batches[-1])) + len(ids) > self.tokens:
                batches.append([])
            batches[-1].append(ids)
        return batches
