"""Parquet files, a few rows at a time."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lengthwise import items
from lengthwise.tables import columns
from lengthwise.tables.choice import TableError, Wanted
from lengthwise.tables.delimited import Record

_ROWS_READ = 1024
# Of one row group. Its footer grows with their number, so they cannot be very small.
_MOST_GROUP_ROWS, _MOST_GROUP_BYTES = 32_768, 8 << 20


def records(path: Path, wanted: Wanted) -> Iterator[Record]:
    """Each with its number, counting from 1."""
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        header = file.schema_arrow.names
        choice = wanted.choose(header, "--text-column")
        headings = {name: header[place] for name, place in choice.places.items()}
        number = 0
        for batch in file.iter_batches(
            _ROWS_READ, columns=list(dict.fromkeys(headings.values())), use_threads=False
        ):
            cells = [
                _as_json(batch[heading], name in choice.texts) for name, heading in headings.items()
            ]
            for row in zip(*cells, strict=True):
                number += 1
                yield number, dict(zip(headings, row, strict=True))
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"cannot be read as Parquet: {error}") from None


def _is_bytes(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    checks = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(check(kind) for check in checks)


def _is_spelled(kind: Any) -> bool:
    return bool(pa.types.is_temporal(kind) or pa.types.is_decimal(kind))


def _as_json(column: Any, is_text: bool) -> list[Any]:
    """Values that JSON holds, from which `_from_json` makes the same column."""
    if _is_spelled(column.type) or (is_text and _is_bytes(column.type)):
        column = column.cast(pa.string())
    if not _is_bytes(column.type):
        return list(column.to_pylist())
    cells = getattr(column, "storage", column).to_pylist()
    return [None if cell is None else cell.hex() for cell in cells]


def _from_json(cells: Sequence[Any], kind: Any) -> Any:
    if _is_bytes(kind):
        raw = [None if cell is None else bytes.fromhex(cell) for cell in cells]
        return pa.array(raw, getattr(kind, "storage_type", kind)).cast(kind)
    if _is_spelled(kind):
        return pa.array(cells, pa.string()).cast(kind)
    if pa.types.is_floating(kind) or pa.types.is_nested(kind):
        cells = [_restored(cell, kind) for cell in cells]
    return pa.array(cells, kind)


def _restored(cell: Any, kind: Any) -> Any:
    """JSON has NaN and the infinities only as strings, and a map's pairs only as lists."""
    if cell is None:
        return None
    if pa.types.is_floating(kind):
        return float(cell)
    if pa.types.is_struct(kind):
        return {field.name: _restored(cell[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(key, _restored(value, kind.item_type)) for key, value in cell]
    return [_restored(each, kind.value_type) for each in cell] if kind.num_fields else cell


class _Row(NamedTuple):
    """As server/cli/parquet_format.cc writes it."""

    kept: dict[str, Any]
    truncated: bool
    error: str | None
    outputs: dict[str, Any]


def write(rows_file: Path, destination: Path, source: Path) -> None:
    """`source` is the job's input. The rows are read twice: first for the columns' types."""
    kept: dict[str, Any] = {}
    outputs: dict[str, tuple[Any, int] | None] = {}
    for group in _groups(rows_file):
        for key in dict.fromkeys(key for row in group for key in row.kept):
            cells = [row.kept.get(key) for row in group]
            kept[key] = _common_type(kept.get(key, pa.null()), cells)
        for name, value in next((row.outputs for row in group if row.outputs), {}).items():
            outputs[name] = None if isinstance(value, str) else (value.dtype, value.ndim)
    if source.suffix.lower() == ".parquet":
        kept |= _types_in(source, list(kept))
    empty = _table([], kept, outputs)
    with destination.open("wb") as file:
        with pq.ParquetWriter(file, empty.schema, use_dictionary=["error"]) as writer:
            for group in _groups(rows_file):
                writer.write_table(_table(group, kept, outputs))
        file.flush()
        os.fsync(file.fileno())


def _common_type(earlier: Any, cells: Sequence[Any]) -> Any:
    """None where no one type holds every value as it is. Those are then written as JSON."""
    if earlier is None:
        return None
    is_large = any(type(cell) is int and cell >= 2**63 for cell in cells)
    try:
        kind = pa.array(cells, pa.uint64() if is_large else None).type
        both = [pa.schema([("cell", each)]) for each in (earlier, kind)]
        kind = pa.unify_schemas(both).field(0).type
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None
    return None if pa.types.is_nested(kind) else kind


def _types_in(source: Path, keys: Sequence[str]) -> dict[str, Any]:
    schema = pq.read_schema(source)
    places = Wanted(takes_text=False, inputs={}, keep=keys).choose(schema.names, "").kept
    kinds = {key: schema.field(places[key]).type for key in keys}
    return {key: kind for key, kind in kinds.items() if _survives_json(kind)}


def _survives_json(kind: Any) -> bool:
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return False
    parts = [kind.field(index).type for index in range(kind.num_fields)]
    return all(not _is_bytes(x) and not _is_spelled(x) and _survives_json(x) for x in parts)


def _table(rows: Sequence[_Row], kept: dict[str, Any], outputs: dict[str, Any]) -> Any:
    table = {}
    for key, kind in kept.items():
        cells = [row.kept.get(key) for row in rows]
        table[key] = columns.json_column(cells) if kind is None else _from_json(cells, kind)
    for name, form in outputs.items():
        cells = [row.outputs.get(name) for row in rows]
        table[name] = columns.tensor_column(cells, *form) if form else pa.array(cells, pa.string())
    table["truncated"] = pa.array([row.truncated for row in rows], pa.bool_())
    table["error"] = pa.array([row.error for row in rows], pa.string())
    return pa.table(table)


def _groups(rows_file: Path) -> Iterator[list[_Row]]:
    group: list[_Row] = []
    size = 0
    with rows_file.open("rb") as file:
        while line := file.readline():
            kept, truncated, error, described = json.loads(line)
            outputs = {}
            for name, datatype, shape, count in described:
                outputs[name] = _output(file.read(count), datatype, shape)
                size += count
            group.append(_Row(kept, truncated, error, outputs))
            size += len(line)
            if len(group) == _MOST_GROUP_ROWS or size >= _MOST_GROUP_BYTES:
                yield group
                group, size = [], 0
    if group:
        yield group


def _output(raw: bytes, datatype: str, shape: Sequence[int]) -> Any:
    if datatype == "BYTES":
        return raw[4:].decode()
    if datatype == "BF16":
        return items.from_bfloat16(np.frombuffer(raw, "<u2")).reshape(shape)
    return np.frombuffer(raw, items.DTYPES[datatype]).reshape(shape)
