"""CSV and TSV. Every cell stays the text that it is, so that 007 and NA are not guessed at."""

import csv
import gzip
import itertools
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lengthwise.tables.choice import Choice, TableError, Wanted

# The line on which a row starts, and its item or what is wrong with it.
Record = tuple[int, dict[str, Any] | str]

_MOST_CELL_CHARACTERS = 32 << 20
# A title, or Excel's `sep=;`, may stand above the header.
_MOST_ROWS_ABOVE = 20


@dataclass(frozen=True)
class _Form:
    path: Path
    delimiter: str
    quotes: bool = True

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Those that are not blank, each with the line on which it starts."""
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        with opener(self.path, "rt", encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(
                file,
                delimiter=self.delimiter,
                quoting=quoting,
                skipinitialspace=self.delimiter != "\t",
                strict=True,
            )
            start = 1
            try:
                for row in reader:
                    if any(cell.strip() for cell in row):
                        yield start, row
                    start = reader.line_num + 1
            except csv.Error as error:
                raise _QuotingError(
                    f"has a row from line {start} that cannot be read: {error}. Put a cell that "
                    "holds a quote in quotes, and double the one inside."
                ) from None


class _QuotingError(TableError):
    pass


def records(path: Path, wanted: Wanted) -> Iterator[Record]:
    """Reads the file through once before the first, so that a fault of the whole costs no work."""
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    try:
        form, header_line, header, choice = _find_header(path, wanted)
        form = _checked(form, len(header))
        for line, row in form.rows():
            if line > header_line:
                yield line, _item(row, len(header), choice, form.delimiter)
    except UnicodeDecodeError as error:
        raise TableError(
            f"is not UTF-8: it has the byte {error.object[error.start]:#x}. Save it as "
            '"CSV UTF-8", or convert it with iconv.'
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise TableError(f"cannot be unpacked: {error}. Copy or compress it again.") from None


def _find_header(path: Path, wanted: Wanted) -> tuple[_Form, int, list[str], Choice]:
    """The first row that has the wanted columns, under the delimiter that gives it the most."""
    delimiters = "\t,;|" if ".tsv" in path.name.lower() else ",;\t|"
    found, refusals = [], []
    for form in (_Form(path, delimiter) for delimiter in delimiters):
        try:
            for line, row in itertools.islice(form.rows(), _MOST_ROWS_ABOVE):
                try:
                    found.append((form, line, row, wanted.choose(row, "--text-column")))
                    break
                except TableError as error:
                    refusals.append((line, -len(row), error))
        except _QuotingError as error:
            refusals.append((2**62, 0, error))
    if found:
        return min(found, key=lambda each: (each[1], -len(each[2])))
    if not refusals:
        raise TableError("is empty. It needs at least a row of column names.")
    raise min(refusals, key=lambda each: each[:2])[2]


def _checked(form: _Form, columns: int) -> _Form:
    """A spreadsheet quotes a TSV's cells, and a script seldom does. Then each line is one row."""
    plain = replace(form, quotes=False)
    try:
        count = sum(1 for _ in form.rows())
    except _QuotingError:
        if form.delimiter == "\t" and all(len(row) == columns for _, row in plain.rows()):
            return plain
        raise
    if form.delimiter == "\t" and columns > 1:
        # Two stray quotes would otherwise join the lines between them into one cell.
        widths = [0, 0]
        for _, row in plain.rows():
            widths[len(row) == columns] += 1
        if not widths[0] and widths[1] > count:
            return plain
    return form


def _item(row: list[str], columns: int, choice: Choice, delimiter: str) -> dict[str, Any] | str:
    if any(cell.strip() for cell in row[columns:]):
        return (
            f"the row has {len(row)} cells, and the header {columns}; put a cell that holds "
            f"{delimiter!r} in quotes"
        )
    item: dict[str, Any] = {}
    for name, place in choice.places.items():
        item[name] = row[place] if place < len(row) else None
        if name in choice.tensors:
            try:
                item[name] = json.loads(item[name] or "")
            except (ValueError, RecursionError):
                return f"the column {name!r} must hold numbers in JSON, as in [1, 2, 3]"
    return item
