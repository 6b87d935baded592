"""Keeps what one call of a module changes from reaching the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def attributes_restored(module: nn.Module) -> Iterator[None]:
    """Undoes assignments, such as a window that a model shrinks to fit a small image.

    A write into a tensor is not undone. `pruning` refuses a graph whose answers depend on one.
    """
    tables = [table for part in module.modules() for table in (vars(part), part._buffers)]
    saved = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, before in zip(tables, saved, strict=True):
            table.clear()
            table.update(before)


def integers_of(module: nn.Module) -> list[int]:
    """The attributes in which it could remember a size."""
    return [x for part in module.modules() for x in vars(part).values() if type(x) is int]
